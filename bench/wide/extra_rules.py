"""Rules to add to the fleet job, each with an independent calculation of what it must give."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from bench.fleet.check import epoch_ms
from bench.fleet.workload import WINDOW_MS, Workload
from bench.wide.cases import expect_same

Alert = tuple[str, int, str]  # Key, time and state.
Row = tuple[str, int, float]  # Key, start and `value`.
Truths = Iterable[bool | None]


@dataclass(frozen=True)
class ExtraRule:
    name: str
    spec: dict[str, Any]
    alerts: Callable[[Workload], Iterable[Alert]] = lambda _: ()
    rows: Callable[[Workload], Iterable[Row]] = lambda _: ()  # Those that a stamp has closed.


def check_rules(
    rules: Sequence[ExtraRule], load: Workload, read: Callable[[str], list[dict[str, Any]]]
) -> None:
    if not rules:
        return
    alerts, rows = read("alerts"), sorted(read("windows"), key=lambda row: row["revision"])
    last_time = load.columns["eventTime"][-load.drivers]
    for rule in rules:
        raised = [
            (alert["key"], epoch_ms(alert["time"]), alert["state"])
            for alert in alerts
            if alert["rule"] == rule.name
        ]
        expect_same(f"alerts of {rule.name}", raised, rule.alerts(load))
        newest = {
            (row["key"], epoch_ms(row["start"])): row["values"]["value"]
            for row in rows
            if row["rule"] == rule.name and epoch_ms(row["end"]) <= last_time
        }
        closed = ((*window, value) for window, value in newest.items())
        expect_same(f"rows of {rule.name}", closed, rule.rows(load))


def _incidents(
    judge: Callable[[list[int], list[str]], Truths],
) -> Callable[[Workload], Iterator[Alert]]:
    """`judge` takes a driver's speeds and event types. True fires, and False resolves."""

    def alerts(load: Workload) -> Iterator[Alert]:
        for key, (times, *values) in load.histories("eventTime", "speed", "eventType"):
            firing = False
            for time, truth in zip(times, judge(*values), strict=True):
                if truth is not None and truth != firing:
                    firing = truth
                    yield key, time, "firing" if firing else "resolved"

    return alerts


def _mean_above(limit: int, speeds: list[int], last: int, least: int = 1) -> Truths:
    sums = [0, *accumulate(speeds)]
    for end in range(1, len(sums)):
        count = min(end, last)
        yield sums[end] - sums[end - count] > limit * count if count >= least else None


def _windows(
    by: str, minutes: int, aggregate: Callable[[list[int]], float]
) -> Callable[[Workload], Iterator[Row]]:
    """Of the speeds, in windows that start every minute."""

    def rows(load: Workload) -> Iterator[Row]:
        panes = defaultdict(list)
        columns = (load.columns[name] for name in (by, "eventTime", "speed"))
        for key, time, speed in zip(*columns, strict=True):
            panes[key, time // WINDOW_MS].append(speed)
        windows = defaultdict(list)
        for (key, minute), speeds in panes.items():
            for start in range(minute - minutes + 1, minute + 1):
                windows[key, start] += speeds
        last_time = load.columns["eventTime"][-load.drivers]
        for (key, start), speeds in windows.items():
            if (start + minutes) * WINDOW_MS <= last_time:
                yield str(key), start * WINDOW_MS, aggregate(speeds)

    return rows


def _hysteresis(speeds: list[int], kinds: list[str]) -> Truths:
    for speed, kind in zip(speeds, kinds, strict=True):
        yield False if speed < 60 else (speed > 97 and kind == "Speeding") or None


SLIDING = ExtraRule(
    "sliding",
    {"window": {"sliding": "5m"}, "compute": {"value": "mean(speed)"}, "when": "value > 90"},
    _incidents(lambda speeds, _: _mean_above(90, speeds, last=300)),
)
PREV = ExtraRule(
    "surge",
    {"when": "speed - prev.speed > 57"},
    _incidents(lambda speeds, _: [None, *(now - then > 57 for then, now in pairwise(speeds))]),
)
SILENCE = ExtraRule("quiet", {"silent_for": "1h"})
HOPPING = ExtraRule(
    "hopping",
    {"window": {"hopping": "5m", "every": "1m"}, "compute": {"value": "max(speed) - min(speed)"}},
    rows=_windows("driverId", 5, lambda speeds: max(speeds) - min(speeds)),
)
CHANGED = ExtraRule("rerouted", {"changed": "routeId"})
HYSTERESIS = ExtraRule(
    "too_fast",
    {
        "when": "speed > 97 and eventType == 'Speeding'",
        "clear": "speed < 60",
        "track": {"top_speed": "max(speed)"},
        "message": "{driverName} is doing {speed} mph",
    },
    _incidents(_hysteresis),
)
LAST = ExtraRule(
    "last_ten",
    {"window": {"last": 10}, "compute": {"value": "mean(speed)"}, "when": "value > 87"},
    _incidents(lambda speeds, _: _mean_above(87, speeds, last=10, least=10)),
)
DISTINCT = ExtraRule(
    "variety",
    {"window": {"tumbling": "1m"}, "compute": {"value": "distinct(speed)"}},
    rows=_windows("driverId", 1, lambda speeds: len(set(speeds))),
)
SESSION = ExtraRule("trip", {"window": {"session": "30m"}, "compute": {"value": "max(speed)"}})
BY_ROUTE = ExtraRule(
    "by_route",
    {"by": "routeId", "window": {"tumbling": "1m"}, "compute": {"value": "sum(speed)"}},
    rows=_windows("routeId", 1, sum),
)
