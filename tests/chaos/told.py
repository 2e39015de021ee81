"""What Headwater has said of itself, and whether that accounts for every wrong output."""

import io
import json
import threading
from collections import Counter

import fastavro

from tests.chaos.fridges import LIMIT
from tests.chaos.site import NAME, PARTITIONS
from tests.support import wait_for
from tests.support.fleet import epoch_ms

_FRIDGE_SCHEMA = fastavro.parse_schema(
    {
        "type": "record",
        "name": "Fridge",
        "fields": [
            {"name": "id", "type": ["null", "string"]},
            {"name": "n", "type": ["null", "long"]},
        ],
    }
)


class Told:
    """Follows the built-in alerts, and the pages that they became."""

    def __init__(self, shop, outputs):
        self._shop = shop
        self._open, self._all = (outputs.follow(f"{NAME}.{t}") for t in ("open-alerts", "alerts"))
        self._latest, self._fired, self._read = {}, [], Counter()
        self._lock = threading.Lock()

    def open(self):
        self._read_on()
        return [
            it for it in list(self._latest.values()) if it and it["rule"] not in self._shop.rules
        ]

    def fired(self):
        self._read_on()
        return list(self._fired)

    def losses(self):
        """By edge, what its open `data_lost` alerts now count."""
        lost = [it for it in self.open() if it["rule"] == "data_lost"]
        return {it["labels"].get("edge"): (it["id"], it["values"]) for it in lost}

    def wait(self, rule, example=None, **labels):
        """Until such an alert is open, and has been paged."""

        def paged():
            alerts = (it for it in self.open() if self._is_paged(it, rule, labels))
            return any(example is None or example in it["message"] for it in alerts)

        wait_for(paged, f"a page of {rule} {example or ''} {labels}", timeout=300)

    def wait_until_fired(self, rule, since_s, **labels):
        def paged():
            recent = (it for it in self.fired() if epoch_ms(it["time"]) > since_s * 1000)
            return any(self._is_paged(it, rule, labels) for it in recent)

        wait_for(paged, f"a page of {rule} {labels}", timeout=300)

    def _is_paged(self, alert, rule, labels):
        return (
            alert["rule"] == rule
            and labels.items() <= alert["labels"].items()
            and any(alert["id"].encode() in page.body for page in self._shop.pager.accepted())
        )

    def _read_on(self):
        with self._lock:
            for record in self._new(self._open):
                self._latest[record.key()] = record.value() and json.loads(record.value())
            alerts = (json.loads(record.value()) for record in self._new(self._all))
            self._fired += [
                it
                for it in alerts
                if it["state"] == "firing" and it["rule"] not in self._shop.rules
            ]

    def _new(self, reader):
        records = reader.records()[self._read[reader] :]
        self._read[reader] += len(records)
        return records


def unexplained(storm):
    """Each way in which the fridges' outputs differ from what was sent, with no alert to say why.

    A message may be missing only if it was sent around a forgotten session, of which `data_lost`
    told. A reading may go unjudged only if its clock was wrong, of which `wrong_clock` told.
    As a run of refusals begins, a partition's one record with no other behind it is taken for a bad
    one. It is a dead letter, and must arrive by a redrive. Nothing may ever be doubled, invented or
    false.
    """
    follow, sent = storm.outputs.follow, {(it.key, it.n): it for it in storm.fridges.sent}
    arrived = Counter(map(_fridge_reading, follow(f"{NAME}.feed.fridge").records()))
    alerts, rows = (follow(f"{NAME}.{topic}").json() for topic in ("alerts", "windows"))
    matched = Counter((it["key"], it["labels"]["n"]) for it in alerts if it["rule"] == "warm")
    late = Counter(it["key"] for it in follow(f"{NAME}.late").json() if it["rule"] == "tally")
    posted = {
        (it["key"], it["data"]["n"]) for post in storm.site.erp.accepted() for it in post.json
    }
    letters = [it for it in follow(f"{NAME}.dead").json() if it["source"] == "sink:erp"]
    refusals = sum(fault.kind.name == "a sink refuses everything" for fault in storm.struck)
    warm = {name for name in arrived.keys() & sent.keys() if sent[name].temp > LIMIT}

    def was_forgotten(message):
        return any(start <= message.at <= end for start, end in storm.forgettings)

    tallies = {it["id"]: it for it in rows if it["rule"] == "tally"}  # Each in its last revision.
    counted = Counter()
    for row in tallies.values():
        counted[row["key"]] += row["values"]["count"]
    stepped = Counter(key for key, n in arrived if sent[key, n].stepped)
    uncounted = Counter(key for key, _ in arrived)
    uncounted.subtract(counted)
    found = {
        "lost": [name for name in sent.keys() - arrived if not was_forgotten(sent[name])],
        "doubled or invented": [name for name, n in arrived.items() if n > 1 or name not in sent],
        "unjudged": [name for name in warm - matched.keys() if not sent[name].stepped],
        "falsely matched": [name for name, n in matched.items() if n > 1 or name not in warm],
        "miscounted": [(k, n) for k, n in uncounted.items() if n != late[k] or n > stepped[k]],
        "falsely silent": [it["key"] for it in alerts if it["rule"] == "quiet"],
        "undelivered": sorted(arrived.keys() - posted),
        "refused for good": [it["reason"] for it in letters[refusals * PARTITIONS :]],
    }
    explained = {"lost": len(sent.keys() - arrived), "unjudged": len(warm - matched.keys())}
    explained["redriven"] = len(letters)
    return {kind: sorted(some)[:20] for kind, some in found.items() if some}, explained


def _fridge_reading(record):
    """Its first two fields."""
    reading = fastavro.schemaless_reader(io.BytesIO(record.value()[5:]), _FRIDGE_SCHEMA)
    return reading["id"], reading["n"]
