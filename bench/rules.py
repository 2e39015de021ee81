"""What the rule engine costs, in CPU time and memory, with no Kafka: python -m bench.rules

Each figure that has a limit is a ratio within this run, and passing it makes the exit status 1.
"""

import argparse
import gc
import random
import statistics
import time
import tracemalloc
from collections.abc import Iterator
from typing import Any

from models.config import Config
from models.readings import Beat, Item, Meta, Reading
from models.shapes import Shape
from rules.engine import Engine
from rules.ruleset import RuleSet

START_MS = 1_767_225_600_000
BATCH = 5_000
SHAPE: Shape = {"speed": "int", "temp": "float", "event": "str"}
HOT = {"when": "temp > 99", "for": "5m"}
STATS = {
    "window": {"tumbling": "60s"},
    "compute": {"mean_speed": "mean(speed)", "violations": "count(event != 'Normal')"},
}
STREAK = {
    "pattern": [{"step": "bad", "when": "event != 'Normal'", "times": 3, "consecutive": True}],
    "within": "30s",
}


def engine_for(*rules: dict[str, Any]) -> Engine:
    named = {f"rule{number}": {"from": "truck", **rule} for number, rule in enumerate(rules)}
    return Engine(RuleSet(Config.model_validate({"rules": named}), {"truck": SHAPE}, {}))


def batches(keys: int, first: int, count: int) -> Iterator[list[Item]]:
    """Each key reports once a second. `first` is the number of the first reading."""
    chance = random.Random(first)
    for start in range(first, first + count, BATCH):
        batch: list[Item] = []
        for number in range(start, min(start + BATCH, first + count)):
            stamp = START_MS + number * 1000 // keys
            event = "Normal" if chance.random() < 0.9 else "Overspeed"
            data = {"speed": chance.randrange(120), "temp": chance.random() * 90, "event": event}
            meta = Meta("depot", "trucks", stamp, stamp)
            batch.append(Reading("truck", str(number % keys), stamp, data, meta))
        yield batch


def cost_us(engine: Engine, keys: int, warm_up: int, count: int) -> tuple[float, float]:
    """Of taking one reading, and of encoding what it changed."""
    for batch in batches(keys, 0, warm_up):
        engine.take(batch)
    engine.changes()
    gc.collect()
    taking = saving = 0.0
    for batch in batches(keys, warm_up, count):
        began = time.process_time()
        engine.take(batch)
        taken = time.process_time()
        engine.changes()
        taking, saving = taking + taken - began, saving + time.process_time() - taken
    return taking / count * 1e6, saving / count * 1e6


def beat_us(keys: int) -> float:
    engine = engine_for(HOT, {"silent_for": "1d"})
    for batch in batches(keys, 0, keys):
        engine.take(batch)
    beats = [Beat("depot", START_MS + n * 5_000, 5_000, {"trucks": 5_000}) for n in range(2_001)]
    engine.take(beats[:1])
    engine.changes()
    began = time.process_time()
    for beat in beats[1:]:
        engine.take([beat])
        engine.changes()
    return (time.process_time() - began) / 2_000 * 1e6


def idle_share(rules: int, edges: int, partitions: int = 8) -> float:
    """Of one core, for the heartbeats of edges that each have a key in every partition."""
    engine = engine_for(*[HOT, STATS, STREAK, {"silent_for": "1d"}] * (rules // 4))
    data = {"speed": 0, "temp": 0.0, "event": "Normal"}
    metas = [Meta(f"edge{number}", "trucks", START_MS, START_MS) for number in range(edges)]
    engine.take([Reading("truck", meta.edge, START_MS, data, meta) for meta in metas])
    spent = []
    for now in range(START_MS, START_MS + 50_000, 5_000):
        began = time.process_time()
        for meta in metas:
            engine.take([Beat(meta.edge, now, 5_000, {"trucks": 5_000})])
        engine.changes()
        spent.append(time.process_time() - began)
    return statistics.median(spent) * partitions / 5


def bytes_per_key(keys: int) -> float:
    engine = engine_for(HOT, STATS)
    tracemalloc.start()
    for minute in range(5):
        for batch in batches(keys, minute * 60 * keys, keys):
            engine.take(batch)
    engine.take([Beat("depot", START_MS, 5_000, {"trucks": 5_000})])
    engine.changes()
    del batch
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return used / keys


def restore_s(keys: int) -> float:
    engine = engine_for(HOT, STATS)
    for batch in batches(keys, 0, keys):
        engine.take(batch)
    pieces = {key: piece for key, piece in engine.changes() if piece}
    began = time.process_time()
    engine = engine_for(HOT, STATS)
    engine.restore(pieces)
    engine.take([Beat("depot", START_MS, 5_000, {"trucks": 5_000})])
    return time.process_time() - began


def within_limit(what: str, figure: float, limit: float, unit: str) -> bool:
    print(f"{what}: {figure:,.2f}{unit} (limit {limit:,}{unit})")
    return figure <= limit


def compare(what: str, small: float, large: float) -> bool:
    return within_limit(f"{what}: {small:.2f} and {large:.2f} us", large / small, 2, "x")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=100_000, help="the large fleet")
    parser.add_argument("--readings", type=int, default=600_000, help="timed in each run")
    options = parser.parse_args()
    many, count = options.keys, options.readings

    taking, saving = cost_us(engine_for(STATS, STREAK), 1_000, 1_000, count)
    print(f"A window and a pattern, 1,000 keys: {taking:.2f} us a reading, {saving:.2f} to save")
    print(f"Restoring {many:,} keys: {restore_s(many):.2f} s")
    # Commits are by time, so a larger fleet has more keys to save in each. That is shown apart.
    few, most = (cost_us(engine_for(HOT, STATS), keys, keys, count) for keys in (1_000, many))
    print(f"Saving, with 1,000 and {many:,} keys: {few[1]:.2f} and {most[1]:.2f} us a reading")
    compute = {"mean": "mean(temp)", "peak": "max(temp)", "p95": "percentile(temp, 95)"}
    minute, hour = (
        cost_us(
            engine_for({"window": {"sliding": size}, "compute": compute}), 10, 36_000, count // 6
        )
        for size in ("1m", "1h")
    )
    passed = [
        compare(f"A reading, with 1,000 and {many:,} keys", few[0], most[0]),
        compare("A reading, sliding over a minute and an hour", sum(minute), sum(hour)),
        compare(f"A heartbeat, with 1,000 and {many:,} idle keys", beat_us(1_000), beat_us(many)),
        within_limit("A key, with a threshold and a window", bytes_per_key(many), 2_000, " B"),
        within_limit("200 rules and 300 idle edges", idle_share(200, 300) * 100, 10, "% of a core"),
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    raise SystemExit(main())
