"""Everyday changes to the fleet job, each against the job itself."""

from datetime import UTC, datetime
from typing import Any

from bench.wide import extra_rules as rules
from bench.wide.cases import Bench, Case, Figure, ratio
from bench.wide.job import PLAIN, Event, Job, Messages, drained

MANY_KEYS = 100_000
MANY_KEYS_BACKLOG = 1_000_000  # Ten readings of each key, so no window closes.
_GATEWAYS = 250


def _sometimes_fuel(event: Event) -> Event:
    return event | {"fuel": event["speed"] / 2} if event["speed"] % 2 else event


def _unknown_fuel(event: Event) -> Event:
    return event | {"fuel": event["speed"] / 2 if event["speed"] % 20 else -127}


def _without_normal(event: Event) -> Event:
    if event["eventType"] == "Normal":
        del event["eventType"]
    return event


def _iso_stamp(event: Event) -> Event:
    moment = datetime.fromtimestamp(event["eventTime"] / 1000, UTC)
    return event | {"eventTime": moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")}


def _quoted(event: Event) -> Event:
    return event | {name: str(event[name]) for name in ("latitude", "longitude", "speed")}


def _doubled(event: Event) -> Event:
    """Halving is exact, so the oracle stays the same."""
    return event | {name: event[name] * 2 for name in ("latitude", "longitude")}


def _gateway(index: int) -> bytes:
    return b"gateway-%d" % (index % _GATEWAYS)


def _message_id(index: int) -> bytes:
    return b"message-%d" % index


def _case(name: str, target: float, what: str, **changes: Any) -> Case:
    job = Job(name, **changes)

    def measure(bench: Bench) -> Figure:
        rates = (drained(bench, bench.ours, it)["events_per_cpu_s"] for it in (job, PLAIN))
        return ratio(*rates, "a CPU-second")

    return Case(name, measure, target, f"{what} / the job")


_HALVED = {"type": "float", "scale": 0.5}

CASES = [
    _case("absent-always", 0.85, "a field that is never sent", fields={"fuel": "float"}),
    _case(
        "absent-sometimes",
        0.85,
        "a field that half the messages lack",
        messages=Messages(rewrite=_sometimes_fuel),
        fields={"fuel": "float"},
    ),
    _case("field-time", 0.75, "a `time` field", fields={"eventTime": "time"}),
    _case(
        "field-iso",
        0.75,
        "ISO stamps, kept as a field",
        messages=Messages(rewrite=_iso_stamp),
        fields={"eventTime": "time"},
    ),
    _case("field-quoted", 0.75, "three numbers in quotes", messages=Messages(rewrite=_quoted)),
    _case(
        "field-scale",
        0.75,
        "two fields with `scale`",
        messages=Messages(rewrite=_doubled),
        fields={"latitude": _HALVED, "longitude": _HALVED},
    ),
    _case(
        "field-missing",
        0.75,
        "a field with `missing`",
        messages=Messages(rewrite=_unknown_fuel),
        fields={"fuel": {"type": "float", "missing": ["NA", -127]}},
    ),
    _case(
        "field-default",
        0.75,
        "a field with `default`",
        messages=Messages(rewrite=_without_normal),
        fields={"eventType": {"type": "str", "default": "Normal"}},
    ),
    _case(
        "rules-sliding",
        0.5,
        "with `sliding`, `prev` and `silent_for`",
        rules=(rules.SLIDING, rules.PREV, rules.SILENCE),
    ),
    _case(
        "rules-hopping",
        0.5,
        "with `hopping`, `changed` and `clear`",
        rules=(rules.HOPPING, rules.CHANGED, rules.HYSTERESIS),
    ),
    _case(
        "rules-last",
        0.5,
        "with `last`, `distinct` and `session`",
        rules=(rules.LAST, rules.DISTINCT, rules.SESSION),
    ),
    _case("by", 0.6, "with a window `by` route", rules=(rules.BY_ROUTE,)),
    _case(
        "keys-gateways",
        0.5,
        "100,000 keys, partitioned by gateway",
        messages=Messages(MANY_KEYS_BACKLOG, MANY_KEYS, key=_gateway),
    ),
    _case(
        "keys-scattered",
        0.5,
        "100,000 keys, each in every partition",
        messages=Messages(MANY_KEYS_BACKLOG, MANY_KEYS, key=_message_id, ordered=False),
    ),
]
