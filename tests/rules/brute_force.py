"""Windows worked out the slow way, from the manual's definitions and with none of the engine."""

import itertools
import math
import statistics
from datetime import datetime, timedelta
from fractions import Fraction
from zoneinfo import ZoneInfo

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
    "middle": "median(temp)",
    "slope": "slope(temp)",
    "ahead": "forecast(temp, 30)",
    "used": "increase(temp)",
    "pulses": "increase(n, 8)",
    "switches": "changes(mode)",
    "area": "integral(temp)",
    "level": "time_mean(temp)",
}
COVERAGE = {"seen": "coverage()", "temp_seen": "coverage(temp)"}


def windows(window, readings, stale_after=math.inf, empty_for=0):
    """(start, end, values) for each window of one key's readings, which are in order.

    With `empty_for`, the values include those of COVERAGE.
    """
    found = []
    for start, end, inside, earlier in _cut(window, readings, empty_for):
        held = [] if "session" in window else earlier
        values = _values(inside, end) | _steps(inside, earlier)
        values |= _holding(inside, held, start, end, stale_after)
        names = COMPUTE | COVERAGE if empty_for else COMPUTE
        found.append((start, end, {name: values[name] for name in names}))
    return found


def calendar_bounds(window, first, last):
    """From watching the zone's clocks, a quarter of an hour at a time."""
    unit, zone = window["calendar"], ZoneInfo(window["zone"])
    hours, minutes = map(int, window.get("starts", "00:00").split(":"))
    bounds, highest = [], None
    for time in range(first - first % 900_000, last, 900_000):
        shown = datetime.fromtimestamp(time // 1000, zone).replace(tzinfo=None)
        shown -= timedelta(hours=hours, minutes=minutes)
        label = {
            "hour": (shown.date(), shown.hour),
            "day": shown.date(),
            "week": shown.isocalendar()[:2],
            "month": (shown.year, shown.month),
        }[unit]
        if highest and (label > highest or (unit == "hour" and shown.minute == 0)):
            bounds.append(time)
        highest = max(highest or label, label)
    return bounds


def _cut(window, readings, empty_for):
    if gap := window.get("session"):
        cuts = [
            n for n in range(1, len(readings)) if readings[n].time - readings[n - 1].time >= gap
        ]
        for first, last in itertools.pairwise([0, *cuts, len(readings)]):
            end = readings[last - 1].time + gap
            yield readings[first].time, end, readings[first:last], readings[:first]
    elif size := window.get("sliding"):
        for n, newest in enumerate(readings, 1):
            inside = [each for each in readings[:n] if each.time > newest.time - size]
            yield newest.time - size, newest.time, inside, readings[: n - len(inside)]
    elif count := window.get("last"):
        for n in range(count, len(readings) + 1):
            inside = readings[n - count : n]
            yield inside[0].time, inside[-1].time, inside, readings[: n - count]
    else:
        for start, end in _spans(window, readings[0].time, readings[-1].time + empty_for):
            inside = [each for each in readings if start <= each.time < end]
            earlier = [each for each in readings if each.time < start]
            if inside or (earlier and end <= earlier[-1].time + empty_for):
                yield start, end, inside, earlier


def _spans(window, first, last):
    if unit := window.get("calendar"):
        margin = {"hour": 3, "day": 50, "week": 200, "month": 800}[unit] * 3_600_000
        return itertools.pairwise(calendar_bounds(window, first - margin, last + margin))
    size = window.get("tumbling") or window["hopping"]
    every = window.get("every", size)
    return ((at, at + size) for at in range((first - size) // every * every, last + 1, every))


def _points(readings, field):
    points = [(each.time, each.data[field] if field else True) for each in readings]
    return [point for point in points if point[1] is not None]


def _values(inside, end):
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
        "middle": float(statistics.median(map(Fraction, temps))) if temps else None,
        **_trend(_points(inside, "temp"), end),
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


def _trend(points, end):
    if len({time for time, _ in points}) < 2:
        return {"slope": None, "ahead": None}
    times, values = [Fraction(t, 1000) for t, _ in points], [Fraction(v) for _, v in points]
    t0, v0 = statistics.mean(times), statistics.mean(values)
    slope = sum((t - t0) * (v - v0) for t, v in zip(times, values, strict=True))
    slope /= sum((t - t0) ** 2 for t in times)
    return {"slope": float(slope), "ahead": float(v0 + slope * (Fraction(end, 1000) + 30 - t0))}


def _steps(inside, earlier):
    def total(field, step, kind):
        if not (points := _points(inside, field)):
            return None
        values = [value for _, value in _points(earlier, field)[-1:] + points]
        return kind(sum(itertools.starmap(step, itertools.pairwise(values))))

    return {
        "used": total("temp", lambda a, b: Fraction(b) - Fraction(a if b >= a else 0), float),
        "pulses": total("n", lambda a, b: b - a if b >= a else (b - a) % 8, int),
        "switches": total("mode", lambda a, b: a != b, int),
    }


def _holding(inside, earlier, start, end, stale_after):
    def stood(field):
        """Each value, and for how long it stood within the window."""
        stretches = itertools.pairwise([*_points(earlier + inside, field), (end, None)])
        return [
            (v, max(0, min(b, a + stale_after) - max(a, start))) for (a, v), (b, _) in stretches
        ]

    def covered(field):
        return sum(ms for _, ms in stood(field))

    temps, area = _points(inside, "temp"), sum(Fraction(v) * ms for v, ms in stood("temp"))
    knows_open = _points(inside, "open") or (not inside and covered("open"))
    last_temp = temps[-1][1] if temps else None
    return {
        "open_s": sum(ms for held, ms in stood("open") if held) / 1000 if knows_open else None,
        "area": float(area / 1000) if temps or covered("temp") else None,
        "level": float(area / covered("temp")) if covered("temp") else last_temp,
        "seen": covered(None) / (end - start) if end > start else None,
        "temp_seen": covered("temp") / (end - start) if end > start else None,
    }


def _top(readings):
    weights = {}
    for mode, temp in ((each.data["mode"], each.data["temp"]) for each in readings):
        if mode is not None and temp is not None:
            weights[mode] = weights.get(mode, 0) + Fraction(temp)
    return min(weights, key=lambda mode: (-weights[mode], mode), default=None)
