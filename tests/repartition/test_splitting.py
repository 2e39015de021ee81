"""The rules give the same after their state is split as if it never had been."""

import random
from collections import Counter

import pytest

from clients.kafka import partition_of
from models.outputs import Late, to_json
from models.readings import Expect, Reading
from rules.engine import Forward
from rules.splitting import split_state
from tests.rules.harness import Edge, Worker, compiled, ms, regrouped

RULES = """
    warm: {from: fridge, when: temp > 6, for: 20s}
    quiet: {from: fridge, silent_for: 40s, expect: register}
    at_work: {from: fridge, silent_for: 30s, during: office}
    behind: {from: fridge, silent_for: 50s, via: gateway}
    minute: {from: fridge, window: {tumbling: 1m}, compute: {sum: sum(temp)}}
    recent: {from: fridge, window: {sliding: 45s}, compute: {n: count()}, when: n > 3}
    site: {from: fridge, by: site, window: {tumbling: 1m}, compute: {top: max(temp)}}
    waiting: {from: fridge, changed: temp > 5, wait: 15s}
    twice: {from: fridge, within: 1m, pattern: [{step: hot, when: temp > 7, times: 2}]}
"""
NINE = 9 * 3600
KEYS = [f"k{n}" for n in range(24)]


def traffic(seed):
    """Edges begin one after another, so each partition counts their listening from another time."""
    rng, items = random.Random(seed), [Expect("register", ms(NINE - 100), [*KEYS, "never"])]
    edges = [Edge(f"e{n}", NINE - 100) for n in range(3)]
    for t in range(NINE - 100, NINE + 500):
        for edge in edges:
            edge.run_to(t, listening=edge is not edges[1] or t // 70 % 3 > 0)
        n = rng.randrange(min(len(KEYS), 1 + (t - NINE + 100) // 5))
        if t // 90 % 4 != n % 4:
            data = {"temp": float(rng.randrange(10)), "site": f"s{n % 3}", "gateway": f"g{n % 3}"}
            edges[n % 3].send(t, KEYS[n], **data)
        for edge in edges:
            items, edge.items = items + edge.items, []
    return items


def place(text, count):
    return partition_of(text.encode(), count)


def workers(count):
    return [Worker(RULES, owns=lambda text, n=n: place(text, count) == n) for n in range(count)]


def run(partitions, items):
    shares = [[] for _ in partitions]
    for item in items:
        if isinstance(item, Reading):
            for text, reading in [(item.key, item), *regrouped(RULES, [item])]:
                shares[place(text, len(shares))].append(reading)
        else:
            for share in shares:
                share.append(item)
    outputs = (
        it for each, share in zip(partitions, shares, strict=True) for it in each.take(share)
    )
    return Counter(to_json(it) for it in outputs if not isinstance(it, Forward | Late))


@pytest.mark.parametrize("counts", [(1, 4), (4, 12), (3, 5), (2, 3, 7)])
def test_no_alert_or_row_shows_a_split(counts):
    items, plans = traffic(sum(counts)), compiled(RULES).plans.values()
    cuts = [len(items) * n // len(counts) for n in range(len(counts) + 1)]
    partitions, found = workers(counts[0]), Counter()
    for count, start, end in zip(counts, cuts, cuts[1:], strict=False):
        before, partitions = [each.pieces for each in partitions], workers(count)
        split = split_state(plans, before, count, lambda text, count=count: place(text, count))
        for each, pieces in zip(partitions, split, strict=True):
            each.pieces = pieces
            assert each.restart() == []
        found += run(partitions, items[start:end])

    assert found == run(workers(1), items)
    for rule in compiled(RULES).plans:
        assert any(f'"rule":"{rule}"'.encode() in shown for shown in found), rule
