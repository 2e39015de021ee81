"""Working a column at a time must give what working on each value and message alone does."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feeds import router
from feeds.avro import feed_schema, record_writer
from feeds.fields.cells import Cells
from feeds.fields.converters import field_converter
from feeds.fields.stamps import stamp_reader, stamps_reader
from feeds.fields.typers import typer
from feeds.messages import Messages
from feeds.work import feed_steps, timing
from models.config.formats import FieldSpec, StampStyle
from tests.support.routing import T0, Outcome, Routing, message

seeded = settings(max_examples=60, deadline=None, derandomize=True, database=None)

NUMBERS = [0, 1, -1, 60, -999, 2**53 + 1, 2**63, 0.0, -0.0, 1.0, 1.5, 1e308, T0, T0 // 1000]
TEXTS = [
    "",
    " ",
    "1",
    " 1",
    "+1",
    "007",
    "1.0",
    "1e3",
    "1e400",
    "1_0",
    "nan",
    "inf",
    "null",
    "-999",
]
TEXTS += [
    "-0",
    "-0.0",
    "nUll",
    "true",
    "True",
    "yes",
    "0",
    "1,5",
    "9007199254740993.0",
    "\ud800",
    "é",
    str(T0),
    "ERR",
]
STAMPS = ["2026-01-01T00:00:00Z", "2026-01-01T00:00:00.9999995+01:00", "2026-03-29 02:30:00"]
STAMPS += [
    "2026-01-01",
    "20260101",
    "0001-01-01T00:00:00Z",
    "2026-13-01T00:00:00Z",
    T0 * 1000 + 999,
]
STAMPS += [
    T0 / 1000 + 0.7,
    1767225600.1239998,
    datetime(2026, 1, 1),
    datetime(2026, 1, 1, tzinfo=UTC),
]
CELLS = st.sampled_from([None, True, False, [], {}, b"1", *NUMBERS, *TEXTS, *STAMPS])
# Mostly of few kinds, as a sender's are, and long enough to be mended in stretches.
COLUMNS = st.lists(st.tuples(CELLS, st.sampled_from([1, 2, 40])), min_size=1, max_size=3).map(
    lambda runs: [cell for cell, count in runs for _ in range(count)]
)
SPECS = [{"type": name} for name in ("int", "float", "str", "bool", "time", "bytes")]
SPECS += [
    {"type": "float", "scale": 10, "offset": -1, "missing": [-999, "ERR"]},
    {"type": "int", "missing": ["-999"], "default": 7},
    {"type": "str", "missing": ["ERR"]},
    {"type": "int", "pattern": r"(\d)"},
    {"type": "time", "unit": "s"},
    {"type": "time", "zone": "Europe/Berlin"},
]


@pytest.mark.parametrize("spec", SPECS, ids=str)
@settings(seeded, max_examples=150)
@given(COLUMNS)
def test_a_column_is_typed_as_each_of_its_values_is(spec, cells):
    spec = FieldSpec.model_validate(spec)

    def alone(cell):
        try:
            value = field_converter(spec)(cell)
        except (ValueError, ArithmeticError):
            return None, ("invalid:x",)
        return spec.default if value is None else value, ()

    data, flags = typer({"x": spec})(Cells.of([{"x": cell} for cell in cells]))
    assert repr(list(zip(data["x"], flags, strict=True))) == repr(list(map(alone, cells)))


@pytest.mark.parametrize(
    "style", [{}, {"unit": "s"}, {"zone": "Europe/Berlin"}, {"format": "%Y%m%d"}]
)
@settings(seeded, max_examples=200)
@given(COLUMNS)
def test_a_column_of_stamps_is_read_as_each_is(style, cells):
    spec = StampStyle(**style)
    assert list(stamps_reader(spec)(cells)) == list(map(stamp_reader(spec), cells))


FIELDS = {"id": "str", "at": "int", "temp": "float", "class": "int"}
FEEDS = {
    "plain": {},
    "stamp that is no field": {"fields": {"id": "str", "temp": "float"}},
    "no stamp": {"time": None},
    "renamed": {"fields": FIELDS | {"temp": {"type": "float", "from": "class"}, "class": "int"}},
    "nested": {"fields": FIELDS | {"deep": {"type": "int", "from": "more.n[0]"}}},
    "captured": {"match": ["{site}/{n}", "{site}"], "fields": FIELDS | {"n": "int"}},
    "captured stamp": {"match": ["{site}/{at}"]},
    "enriched": {"enrich": {"d": {"lookup": "sites", "by": "id"}}, "set": {"a b": "d.limit"}},
    "overwritten": {"set": {"temp": "temp * 2", "at": "0", "data": "\"d['temp']\" + id"}},
    "selected": {"set": {"hot": "temp > 0"}, "select": ["hot", "id"], "where": "temp != 1"},
    "unique": {"unique": ["temp"]},
    "quoted": {"set": {'say "x"': "temp"}},
}
# Those after `f` depend on the order of readings across feeds.
OTHERS = {
    "g": {"from": "f", "where": "meta.topic != 'x'", "set": {"one": "1"}},
    "both": {"from": ["f", "g"], "unique": ["id", "meta.topic"]},
    "after": {"from": "g", "enrich": {"before": {"latest": "lines", "by": "id"}}},
    "lines": {"from": "line", "key": "id", "time": "at", "fields": {"id": "str", "temp": "float"}},
}
RECORDS = st.fixed_dictionaries(
    {"id": st.sampled_from(["a", "a", "b", "", None])},
    optional={
        "at": st.sampled_from([T0, T0 - 1, T0 // 1000, T0 + 10**9, None]),
        "temp": st.sampled_from([1, -2.5, "3", "warm", None]),
        "Temp": st.just(9),
        "class": st.sampled_from([3, None]),
        "more": st.sampled_from([{"n": [4]}, {"N": [5]}, 6]),
    },
)
PAYLOADS = RECORDS | RECORDS | st.lists(RECORDS, max_size=3) | st.just("{oops")
SENT = st.tuples(
    PAYLOADS, st.sampled_from(["broker", "broker", "line"]), st.sampled_from(["x/1", "x/y", "x"])
)


def outcome(text, batches, at_once=True):
    routing = Routing(text)
    if "sites" in routing.feeds.lookups_used:
        routing.set_lookup("sites", "id,limit\na,8\n")
    for plan in routing.feeds.plans.values():
        if plan.decoder and not at_once:
            format_ = replace(plan.decoder.format, read_small=None)
            plan.decoder = replace(plan.decoder, read_each=None, format=format_)
    parts = (
        part for each in batches for part in routing.router.route(Messages.of(each), routing.seen)
    )
    sent, shapes = Outcome(parts), routing.feeds.shapes
    avro = {}
    for block in (block for part in sent.parts for block in part.pack.blocks):
        schema = feed_schema(routing.config, block.feed, shapes[block.feed])
        write = record_writer(schema, shapes[block.feed], b"")
        avro.setdefault(block.feed, []).extend(write(block.data, len(block)))
    # A letter of a message that was read at once holds it as it was sent, and not as written anew.
    dead = [(it.reason, it.feed, it.topic, it.payload.replace(b" ", b"")) for it in sent.dead]
    counts = [sent.counts(feed) for feed in shapes]
    return repr(sent.readings), avro, dead, counts, sent.dead_messages


@pytest.mark.parametrize("name", FEEDS)
@settings(seeded, max_examples=15)
@given(st.lists(SENT, min_size=6, max_size=20))
def test_a_batch_gives_what_its_messages_give_one_by_one(name, sent):
    feed = {"from": "broker", "format": "json", "key": "id", "time": "at", "fields": FIELDS}
    feed = {key: value for key, value in (feed | FEEDS[name]).items() if value}
    lookups = {"sites": {"file": "s.csv", "key": "id", "fields": {"id": "str", "limit": "int"}}}
    text = json.dumps({"lookups": lookups, "feeds": {"f": feed, **OTHERS}})
    messages = [message(it, source, n, topic=topic) for n, (it, source, topic) in enumerate(sent)]
    one_by_one = outcome(text, [[each] for each in messages], at_once=False)
    assert outcome(text, [messages]) == one_by_one


def test_senders_with_more_names_than_are_worth_learning_are_read_alike():
    routing = Routing("feeds: {f: {from: line, fields: {temp: float}}}")
    records = [{f"n{n}": 1, 'a "b"' * (n == 200): 0, "TEMP": n} for n in range(300)]
    for start in range(0, 300, 20):
        sent = routing.send(*records[start : start + 20])
        assert sent.data == [{"temp": n} for n in range(start, start + 20)]


def test_notices_keep_their_places_among_the_readings_of_several_parts(monkeypatch):
    monkeypatch.setattr(router, "_AT_ONCE", 2)
    routing = Routing("feeds: {f: {from: line, fields: {n: int}}}")
    messages = [message(each) for each in ({"n": 0}, [{"n": 1}, {"n": 2}], "oops", {"n": 3})]
    notices = [(0, "first"), (2, "third"), (2, "fourth"), (4, "last")]
    parts = routing.router.route(Messages.of(messages, notices), routing.seen)
    told = [it if isinstance(it, str) else it.data["n"] for part in parts for it in part.pack]
    assert told == ["first", 0, 1, 2, "third", "fourth", 3, "last"]


def test_a_fault_of_ours_on_one_reading_costs_no_other(monkeypatch):
    monkeypatch.setattr(feed_steps, "digest", lambda values: 10 // values[0])
    routing = Routing("feeds: {f: {from: line, fields: {n: int}, unique: [n]}}")
    sent = routing.send({"n": 1}, {"n": 0}, {"n": 2}, {"n": 1})
    assert sent.data == [{"n": 1}, {"n": 2}]
    assert [(it.payload, it.reason[:17]) for it in sent.dead] == [
        (b'{"n": 0}', "ZeroDivisionError")
    ]
    assert sent.counts("f") == (2, 1, 1)


def test_a_step_that_fails_half_way_leaves_the_other_readings_as_they_were(monkeypatch):
    def flagged(flags, rows, *more):
        raise RuntimeError("a bug of ours")

    monkeypatch.setattr(timing, "flagged", flagged)
    routing = Routing("feeds: {f: {from: line, time: at, fields: {n: int}}}")
    sent = routing.send({"n": 1, "at": T0 - 5}, {"n": 2})
    assert [(each.time, each.flags) for each in sent.readings] == [(T0 - 5, ())]
    assert [letter.payload for letter in sent.dead] == [b'{"n": 2}']


def test_another_encoding_in_a_field_that_nobody_reads_counts_whatever_came_before():
    payload = '{"a": "\u00e9", "other": "\u00ff"}'.encode("latin-1").replace(b"\xe9", b"\xc3\xa9")
    fresh, crowded = (Routing("feeds: {f: {from: line, fields: {a: str}}}") for _ in range(2))
    crowded.send({f"n{n}": 1 for n in range(100)})
    assert fresh.one(payload).data == crowded.one(payload).data


def test_a_batch_may_hold_notices_alone():
    routing, messages = (
        Routing("feeds: {f: {from: line, fields: {n: int}}}"),
        Messages.of([], [(0, "beat")]),
    )
    assert not any(map(len, messages.meta.values()))
    assert [list(part.pack) for part in routing.router.route(messages, routing.seen)] == [["beat"]]
