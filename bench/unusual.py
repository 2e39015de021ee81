"""What an `unusual` rule costs, beside a sliding mean, with no Kafka: python -m bench.unusual

A ratio over 4, or a key over 8 kB, makes the exit status 1.
"""

import gc
import math
import random
import time
from collections.abc import Iterator
from typing import Any

from bench.rules import START_MS, engine_for, within_limit
from models.packs import Pack
from models.readings import Meta, Reading
from models.times import DAY_MS, HOUR_MS, format_duration

UNUSUAL = {"unusual": "temp"}
SLIDING = {"window": {"sliding": "1h"}, "compute": {"mean": "mean(temp)"}, "when": "mean > 99"}
KEYS = 20
TIMED = 20_000  # Readings.
RUNS = 5
LEARNED_MS = 31 * DAY_MS - HOUR_MS  # Late in a day, a key's state is at its largest.


def packs(start: int, end: int, every: int, size: int) -> Iterator[Pack]:
    """Readings with a daily rhythm, in packs of about `size`."""
    chance, readings = random.Random(start), []
    for stamp in range(START_MS + start, START_MS + end, every):
        meta, usual = Meta("depot", "trucks", stamp, stamp), math.sin(stamp / DAY_MS * math.tau)
        for key in range(KEYS):
            data = {"speed": 0, "temp": 5 * usual + chance.gauss(20, 0.3), "event": "Normal"}
            readings.append(Reading("truck", str(key), stamp, data, meta))
        if len(readings) >= size:
            yield Pack.of(readings)
            readings = []


def learned(rule: dict[str, Any]) -> dict[bytes, bytes]:
    engine = engine_for(rule)
    for pack in packs(0, LEARNED_MS, HOUR_MS // 4, KEYS):
        engine.take(pack)
    return {name: piece for name, piece in engine.changes() if piece}


def cost_us(rule: dict[str, Any], stored: dict[bytes, bytes], timed: list[Pack]) -> float:
    """Of taking a reading and saving what it changed, with a commit after each pack."""
    engine = engine_for(rule)
    engine.restore(stored)
    gc.collect()
    began = time.process_time()
    for pack in timed:
        engine.take(pack)
        engine.changes()
    return (time.process_time() - began) / sum(map(len, timed)) * 1e6


def main() -> int:
    stored = [(rule, learned(rule)) for rule in (SLIDING, UNUSUAL)]
    size = sum(len(name) + len(piece) for name, piece in stored[1][1].items()) / KEYS
    passed = [within_limit("A key's stored state", size, 8_000, " B")]
    for every in (1_000, 60_000, 300_000, 900_000, HOUR_MS):
        # A live commit seldom has two readings of a key that reports rarely.
        per_commit = 1_000 if every == 1_000 else KEYS
        timed = list(packs(LEARNED_MS, LEARNED_MS + TIMED // KEYS * every, every, per_commit))
        backlog = list(packs(LEARNED_MS, LEARNED_MS + TIMED // KEYS * every, every, 5_000))
        for name, given in (("live", timed), ("backlog", backlog)):
            runs = [[cost_us(*each, given) for each in stored] for _ in range(RUNS)]
            sliding, unusual = map(min, zip(*runs, strict=True))
            what = f"A reading every {format_duration(every)}, {name}: "
            what += f"{unusual:.1f} us, and {sliding:.1f} for a sliding mean"
            passed.append(within_limit(what, unusual / sliding, 4, "x"))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    raise SystemExit(main())
