"""Windows worked out the slow way, from the manual's definitions and with none of the engine."""

import itertools
import math
from fractions import Fraction

COMPUTE = {
    "readings": "count()",
    "temps": "count(temp)",
    "hot": "count(temp > 0)",
    "total": "sum(temp)",
    "whole": "sum(n)",
    "mean": "mean(temp)",
    "low": "min(temp)",
    "high": "max(n)",
    "spread": "stddev(temp)",
    "first": "first(temp)",
    "last": "last(mode)",
    "modes": "distinct(mode)",
    "p90": "percentile(temp, 90)",
    "rate": "rate(temp)",
    "open_s": "duration(open)",
    "mode": "top(mode, temp)",
}


def windows(window, readings):
    """(start, end, values) for each window of one key's readings, which are in order."""
    return [
        (start, end, _values(inside, earlier, start, end))
        for start, end, inside, earlier in _cut(window, readings)
    ]


def _cut(window, readings):
    if gap := window.get("session"):
        cuts = [
            n for n in range(1, len(readings)) if readings[n].time - readings[n - 1].time >= gap
        ]
        for first, last in itertools.pairwise([0, *cuts, len(readings)]):
            yield readings[first].time, readings[last - 1].time + gap, readings[first:last], []
    elif size := window.get("sliding"):
        for n, newest in enumerate(readings, 1):
            inside = [each for each in readings[:n] if each.time > newest.time - size]
            yield newest.time - size, newest.time, inside, readings[: n - len(inside)]
    elif count := window.get("last"):
        for n in range(count, len(readings) + 1):
            inside = readings[n - count : n]
            yield inside[0].time, inside[-1].time, inside, readings[: n - count]
    else:
        size = window.get("tumbling") or window["hopping"]
        every = window.get("every", size)
        earliest = (readings[0].time - size) // every * every
        for start in range(earliest, readings[-1].time + 1, every):
            if inside := [each for each in readings if start <= each.time < start + size]:
                yield start, start + size, inside, [each for each in readings if each.time < start]


def _values(inside, earlier, start, end):
    def known(field):
        return [each.data[field] for each in inside if each.data[field] is not None]

    temps, wholes, modes = known("temp"), known("n"), known("mode")
    total = sum(map(Fraction, temps))
    return {
        "readings": len(inside),
        "temps": len(temps),
        "hot": sum(temp > 0 for temp in temps),
        "total": float(total) if temps else None,
        "whole": sum(wholes) if wholes else None,
        "mean": float(total / len(temps)) if temps else None,
        "low": min(temps, default=None),
        "high": max(wholes, default=None),
        "spread": _stddev(temps),
        "first": temps[0] if temps else None,
        "last": modes[-1] if modes else None,
        "modes": len(set(modes)),
        "p90": sorted(temps)[-(-9 * len(temps) // 10) - 1] if temps else None,
        "rate": _rate([each for each in inside if each.data["temp"] is not None]),
        "open_s": _duration(earlier + inside, start, end) if known("open") else None,
        "mode": _top(inside),
    }


def _stddev(temps):
    if len(temps) < 2:
        return None
    mean = sum(map(Fraction, temps)) / len(temps)
    return math.sqrt(sum((Fraction(temp) - mean) ** 2 for temp in temps) / (len(temps) - 1))


def _rate(readings):
    if not readings or readings[0].time == readings[-1].time:
        return None
    rise = Fraction(readings[-1].data["temp"]) - Fraction(readings[0].data["temp"])
    return float(rise * 1000 / (readings[-1].time - readings[0].time))


def _duration(readings, start, end):
    told = [(each.time, each.data["open"]) for each in readings if each.data["open"] is not None]
    stretches = itertools.pairwise([*told, (end, None)])
    return sum(max(0, b - max(a, start)) for (a, held), (b, _) in stretches if held) / 1000


def _top(readings):
    weights = {}
    for mode, temp in ((each.data["mode"], each.data["temp"]) for each in readings):
        if mode is not None and temp is not None:
            weights[mode] = weights.get(mode, 0) + Fraction(temp)
    return min(weights, key=lambda mode: (-weights[mode], mode), default=None)
