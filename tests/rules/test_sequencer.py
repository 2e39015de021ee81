import random

import pytest

from models.readings import WATERMARK, Watermark
from models.stored_packs import PACK
from rules import sequencer
from rules.sequencer import Sequencer
from tests.rules.harness import Edge, Worker, alerts, ms
from tests.support.packs import packed

RULES = """
quiet: {from: fridge, silent_for: 20s}
warm: {from: fridge, when: temp > 8, for: 20s}
switched: {from: fridge, changed: temp}
minute: {from: fridge, window: {tumbling: 1m}}
"""
SLACK = 7_500


def key(partition, second, routed, idle=False):
    return WATERMARK.encode(Watermark(partition, 2, ms(second), ms(routed), SLACK, idle))


def streams():
    """Each edge's items. Vans swap every 40 s, and are warm just before; `dead` stops at 100 s."""
    edges = [Edge("e"), Edge("f")]
    for second in range(200):
        for van in range(4):
            edges[(van + second // 40) % 2].send(second, str(van), temp=9 * (second % 40 > 35))
        if second <= 100:
            edges[0].send(second, "dead", temp=0)
    return [edge.items for edge in edges]


def run(records):
    """With a restart after every few."""
    worker, order, stored = Worker(RULES), Sequencer(), {}
    for offset, (its_key, items) in enumerate(records):
        for pack, _, lag_ms in order.take(its_key, packed(items), offset):
            worker.outputs += worker.engine.take(PACK.decode(pack), lag_ms)
        if offset % 50 == 0:
            stored = {k: v for k, v in (stored | dict(order.changes())).items() if v is not None}
            order = Sequencer()
            order.restore(stored)
    return worker.outputs


def packs(partition, items, routed=None):
    times = ((item.time - ms(0)) / 1000 for item in items)
    return [(key(partition, t, routed or t), [item]) for t, item in zip(times, items, strict=True)]


def live_run():
    both = [pack for n, items in enumerate(streams()) for pack in packs(n, items)]
    return run(sorted(both, key=lambda pack: pack[1][0].time))


@pytest.mark.parametrize("seed", range(4))
def test_a_backlog_gives_what_the_live_run_gave_however_it_is_routed(seed):
    chance, records = random.Random(seed), []
    waiting = [packs(n, items, routed=900) for n, items in enumerate(streams())]
    while any(waiting):
        some, count = chance.choice(waiting), chance.choice([3, 100, 999])
        records += some[:count]
        del some[:count]
    expected = live_run()
    assert [alert for alert in alerts(expected) if alert[1] == "firing"] == [
        ("dead", "firing", 120)
    ]
    outputs = run([*records, (key(0, 900, 900), []), (key(1, 900, 900), [])])
    assert sorted(map(repr, outputs)) == sorted(map(repr, expected))


def test_a_live_edge_is_not_held_but_its_idle_time_waits_for_a_partition_that_has_stalled():
    order = Sequencer()
    order.take(key(1, 0, 0), b"", 0)
    lags = [order.take(key(0, t, t), b"", t)[0].lag_ms for t in range(5, 100, 5)]
    assert lags[:4] == [0, 2_500, 7_500, 12_500]
    assert lags[-1] == 0  # It is waited for no longer.


def test_a_backlog_waits_only_so_long_for_a_partition_that_says_nothing():
    order = Sequencer()
    order.take(key(1, 0, 0), b"", 0)
    assert order.take(key(0, 10, 900), b"old", 1) == []
    released = [r.pack for t in range(905, 970, 5) for r in order.take(key(0, t, t), b"new", t)]
    assert released == [b"old"] + [b"new"] * 13


def test_a_partition_with_no_edge_is_waited_for_only_after_a_stop_of_the_workers():
    order = Sequencer()
    order.take(key(1, 0, 0, idle=True), b"", 0)
    assert {order.take(key(0, t, t), b"", t)[0].lag_ms for t in range(5, 100, 5)} == {0}

    assert order.take(key(0, 200, 900), b"later", 101) == []
    [first] = order.take(key(1, 150, 900), b"from a new edge", 102)
    assert first.pack == b"from a new edge"
    assert b"later" in [it.pack for it in order.take(key(1, 901, 901, idle=True), b"", 103)]


def test_what_is_held_is_bounded(monkeypatch):
    monkeypatch.setattr(sequencer, "MAX_HELD_BYTES", 25)
    order = Sequencer()
    order.take(key(1, 0, 0), b"", 0)
    released = [order.take(key(0, 100 + n, 900), bytes(10), n) for n in (1, 2, 3)]
    assert released == [[], [], [(bytes(10), 1, 101_000 - SLACK)]]


@pytest.mark.parametrize("its_key", [None, b"a stranger's"])
def test_a_pack_with_no_watermark_goes_straight_through(its_key):
    assert Sequencer().take(its_key, b"pack", 7) == [(b"pack", 7, 0)]
