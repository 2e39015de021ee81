"""Between two commits, many keys must not keep every block of a backlog in memory."""

import weakref
from functools import partial
from types import SimpleNamespace

from agents.rules.last_readings import LastReadings
from clients.kafka.outbox import Destination
from models.identities import Identities
from models.packs import Pack
from models.readings import READING, Retire
from models.stored_packs import PACK
from rules.engine import Engine
from tests.rules.harness import Worker, compiled, ms, reading

RULES = """
    rising: {from: fridge, when: temp > prev.temp + 100}
    streak: {from: fridge, pattern: [{step: hot, when: temp > 8, times: 2}], within: 1m}
"""
KEYS, PACK_SIZE = 20_000, 1_000


def backlog(time):
    readings = [reading(time, f"k{number}", temp=9.0, n=number) for number in range(KEYS)]
    return [readings[first : first + PACK_SIZE] for first in range(0, KEYS, PACK_SIZE)]


def test_rules_let_go_of_blocks_and_still_know_their_readings():
    worker, blocks = Worker(RULES), weakref.WeakSet()
    cold = [reading(0, f"k{number}", temp=0.0) for number in range(KEYS)]
    worker.take(cold)
    for readings in backlog(1):
        blocks.update((pack := Pack.of(readings)).blocks)
        assert worker.engine.take(pack) == []
    assert 0 < sum(map(len, blocks)) < KEYS * 0.6

    worker.take([])
    worker.restart()
    matches = worker.take([reading(2, key, temp=9.0) for key in ("k0", "k19999")])
    assert [match.steps["hot"][0]["n"] for match in matches] == [0, 19_999]


def test_few_keys_let_go_of_blocks_by_themselves():
    engine, blocks = Engine(compiled(RULES)), weakref.WeakSet()
    for time in range(20):
        pack = Pack.of(reading(time, key, temp=0.0) for key in "ab")
        blocks.update(pack.blocks)
        engine.take(pack)
    assert len(blocks) == 1


def test_last_readings_are_those_of_packs_that_were_let_go():
    sent, blocks = {}, weakref.WeakSet()
    task = SimpleNamespace(
        partition=0,
        destinations={"devices": Destination(1, 2**20)},
        send_all=lambda topic, partition, pairs: sent.update(pairs),
    )
    topic, packs = SimpleNamespace(name="devices", partitions=1), backlog(1)
    last = LastReadings(task, topic, ["fridge", "door"], Identities(), 0)
    door, again = reading(2, "k1", feed="door", open=True), reading(2, "k0", temp=1.0)
    for items in [*packs, [door, again, Retire("k2", ms(3), "fridge")]]:
        stored = PACK.encode(Pack.of(items))
        blocks.update((pack := PACK.decode(stored)).blocks)
        last.take(pack, partial(PACK.decode, stored))
    assert sum(map(len, blocks)) < KEYS * 0.2

    last.before_commit()
    assert sent.pop(b"fridge/k2") is None
    expected = [door, again, *(it for each in packs for it in each if it.key not in ("k0", "k2"))]
    assert {key: READING.decode(stored) for key, stored in sent.items()} == {
        f"{it.feed}/{it.key}".encode(): it for it in expected
    }
