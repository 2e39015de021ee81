"""Made-up series, as lists of (seconds, value), and the episodes that a baseline finds in them."""

import math
import random
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from rules.unusual.baseline import Baseline
from rules.unusual.findings import Finding
from rules.unusual.limits import MARGINS
from tests.rules.harness import ms

HOUR, DAY = 3_600, 86_400


class Found(NamedTuple):
    day: float
    finding: Finding
    until: float = math.inf
    ending: str | None = None


def episodes(series, sensitivity="normal"):
    baseline, found, current = Baseline(MARGINS[sensitivity]), [], None
    for t, value in series:
        if (episode := baseline.take(ms(t), value)) is not current:
            if current:
                found[-1] = found[-1]._replace(until=t / DAY, ending=baseline.recent.ending)
            if current := episode:
                found.append(Found(t / DAY, episode.finding))
    return found


def sampled(shape, days, every=300, noise=0.3, seed=0):
    chance = random.Random(seed)
    return [(t, shape(t) + chance.gauss(0, noise)) for t in range(0, int(days * DAY), every)]


def changed(series, start, end, change):
    """From one day to another, each value becomes `change(value, days since the start)`."""
    return [(t, change(v, t / DAY - start) if start <= t / DAY < end else v) for t, v in series]


def steady(t):
    return 20.0


def wave(t):
    return 20 - 5 * math.cos(t / DAY * math.tau)


def office(t, zone="UTC", start=0):
    """Busy on weekdays, by the local clock. Day 0 is a Thursday, or `start` days after one."""
    local = datetime.fromtimestamp(ms(t + start * DAY) / 1000, ZoneInfo(zone))
    return 30.0 if local.weekday() < 5 and 8 <= local.hour < 18 else 10.0


def fridge(seed, days):
    """With noise, compressor cycles, defrosts and doors, each different from fridge to fridge."""
    chance = random.Random(seed)
    every, base, noise = (
        chance.choice([60, 120, 300]),
        chance.uniform(2.5, 4),
        chance.uniform(0.05, 0.25),
    )
    swing, cycle = chance.uniform(0.4, 1.2), chance.uniform(20, 60) * 60
    between, first = DAY / chance.choice([1, 2, 4]), chance.uniform(0, DAY)
    rise, heating = chance.uniform(1.5, 6), chance.uniform(15, 30) * 60
    doors, recovery = chance.choice([3, 8, 20, 40]), chance.uniform(3, 12) * 60
    phase = door = 0.0
    series = []
    for t in range(0, days * DAY, every):
        phase += every / cycle * chance.gauss(1, 0.2)
        door *= math.exp(-every / recovery)
        if 8 * HOUR <= t % DAY < 20 * HOUR and chance.random() < doors * every / (12 * HOUR):
            door += min(0.3 + chance.expovariate(1.2), 4)
        into = (t - first) % between
        defrost = rise * (into / heating if into < heating else math.exp((heating - into) / 700))
        compressor = swing * (4 * abs(phase % 1 - 0.5) - 1)
        series.append((t, round(base + compressor + defrost + door + chance.gauss(0, noise), 1)))
    return series
