"""Runs rules, written as in a config, over readings whose times are seconds after T0."""

import functools
import textwrap

from ruamel.yaml import YAML

from models.config import Config
from models.outputs import Alert, Late, WindowRow
from models.packs import Pack
from models.readings import Beat, Meta, Reading
from rules.engine import Engine
from rules.ruleset import RuleSet

T0 = 1_767_225_600_000
BEAT_S = 5
SHAPES = {
    "fridge": {
        "temp": "float",
        "n": "int",
        "open": "bool",
        "mode": "str",
        "site": "str",
        "gateway": "str",
        "loose": "any",
        "at": "time",
        "photo": "bytes",
        "limit": {"max": "float", "site": "str"},
        "zone": {"name": "str"},
    },
    "door": {"open": "bool", "site": "str"},
}
ENRICHED = {"fridge": {step: frozenset({step}) for step in ("limit", "zone")}}
SECTIONS = {
    "feeds": {"fridge": {"from": "fridges"}, "door": {"from": "fridges"}},
    "lookups": {"register": {"file": "register.csv", "key": "id"}},
    "schedules": {
        "office": {"hours": "09:00-17:00"},
        "lunch": {"hours": "12:00-13:00"},
        "defrost": {"hours": "02:00-02:30"},
    },
}


def ms(seconds):
    return T0 + round(seconds * 1000)


def seconds(time):
    return (time - T0) / 1000


@functools.cache
def compiled(rules):
    tree = YAML(typ="safe").load(textwrap.dedent(rules))
    return RuleSet(Config.model_validate(SECTIONS | {"rules": tree}), SHAPES, {}, ENRICHED)


def reading(t, key="a", *, feed="fridge", edge="e", meta=None, stamp=None, **data):
    meta = meta or Meta(edge, "fridges", ms(t), ms(t), receipt_known=False)
    flags, stamp = ((), None) if stamp is None else (("clock",), ms(stamp))
    return Reading(feed, key, ms(t), dict.fromkeys(SHAPES[feed]) | data, meta, flags, stamp)


def regrouped(rules, readings):
    """For the rules that key them otherwise, each with the text that picks its partition."""
    copies = compiled(rules).regroup(Pack.of(readings).blocks)
    return [pair for block, texts in copies for pair in zip(texts, block.readings(), strict=True)]


def evaluate(rules, readings, until=None):
    """As `eval` does."""
    engine = Engine(compiled(rules), listening="stamps")
    end = max(item.time for item in readings) if until is None else ms(until)
    return engine.take(readings) + engine.finish(end)


def alerts(outputs):
    return [(o.key, o.state, seconds(o.time)) for o in outputs if isinstance(o, Alert)]


def rows(outputs):
    return [(seconds(o.start), seconds(o.end), o.values) for o in outputs if type(o) is WindowRow]


def final_rows(outputs):
    """By id, the last revision without its number. Revisions must count up from 0."""
    newest = {}
    for row in outputs:
        if isinstance(row, WindowRow):
            assert row.revision == (newest[row.id].revision + 1 if row.id in newest else 0)
            newest[row.id] = row
    return {id_: (r.rule, r.key, r.start, r.end, r.values) for id_, r in newest.items()}


def lates(outputs):
    return [(o.key, seconds(o.time), o.behind_ms) for o in outputs if isinstance(o, Late)]


class Edge:
    """Makes the items of one edge, with its heartbeats among them."""

    def __init__(self, name="e", now=0):
        self.name, self.now, self.items = name, ms(now), []
        self._last_beat, self._listened = self.now, 0

    def run_to(self, t, listening=True):
        while (beat := self._last_beat + BEAT_S * 1000) <= ms(t):
            listened = self._listened + (beat - self.now if listening else 0)
            self.items.append(Beat(self.name, beat, BEAT_S * 1000, {"fridges": listened}))
            self.now, self._last_beat, self._listened = beat, beat, 0
        self._listened += ms(t) - self.now if listening else 0
        self.now = ms(t)

    def send(self, t, key="a", *, at=None, **data):
        """A reading stamped `t`, and received then or `at` some other time."""
        self.run_to(max(t if at is None else at, seconds(self.now)))
        meta = Meta(self.name, "fridges", self.now, self.now, self._listened)
        self.items.append(reading(t, key, meta=meta, **data))


class Worker:
    """An engine, and the pieces that it has committed."""

    def __init__(self, rules, **options):
        self.rules, self.options, self.pieces, self.outputs = rules, options, {}, []
        self.engine = Engine(compiled(rules), **options)

    def take(self, items):
        outputs = self.engine.take(items)
        self.written = self.engine.changes()
        assert len(dict(self.written)) == len(self.written)
        for key, piece in self.written:
            if piece is None:
                self.pieces.pop(key, None)
            else:
                self.pieces[key] = piece
        self.outputs += outputs
        return outputs

    def restart(self, rules=None):
        self.rules = rules or self.rules
        self.engine = Engine(compiled(self.rules), **self.options)
        self.engine.restore(dict(reversed(self.pieces.items())))
        return self.take([])

    def key_pieces(self):
        return [key for key in self.pieces if not key.startswith(b"line/")]


class Live(Worker):
    """A worker behind one edge."""

    def __init__(self, rules, now=0, **options):
        super().__init__(rules, **options)
        self.edge = Edge(now=now)

    def send(self, *args, **data):
        self.edge.send(*args, **data)
        return self._drain()

    def run_to(self, t, listening=True):
        self.edge.run_to(t, listening)
        return self._drain()

    def _drain(self):
        items, self.edge.items = self.edge.items, []
        return self.take(items)
