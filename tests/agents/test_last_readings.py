"""A device's last reading is its newest by time."""

from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.rules.last_readings import LastReadings
from agents.rules.packed_times import PackedTimes
from clients.kafka.outbox import Destination
from models.identities import Identities
from models.packs import Pack
from models.readings import READING, Meta, Reading, Retire
from models.stored_packs import PACK
from models.times import DAY_MS, HOUR_MS, now_ms
from tests.support import wait_for

T0 = now_ms() - DAY_MS


def reading(time, value, key="a", feed="van", received=None):
    meta = Meta("e", "s", T0 + (time if received is None else received), T0)
    return Reading(feed, key, T0 + time, {"value": value}, meta)


def table_after(*commits):
    """Each commit is a list of packs, and each pack a list of items."""
    sent = {}
    task = SimpleNamespace(
        partition=0,
        destinations={"devices": Destination(1, 2**20)},
        send_all=lambda topic, partition, pairs: sent.update(pairs),
    )
    topic = SimpleNamespace(name="devices", partitions=1)
    last = LastReadings(task, topic, ["van", "door"], Identities(), 30 * DAY_MS)
    for packs in commits:
        for stored in (PACK.encode(Pack.of(items)) for items in packs):
            last.take(PACK.decode(stored), partial(PACK.decode, stored))
        last.before_commit()
    return {key.decode(): READING.decode(it).data["value"] for key, it in sent.items() if it}


KEYS, FEEDS = st.sampled_from("ab"), st.sampled_from(["van", "door"])
ITEMS = st.builds(reading, st.integers(0, 5), st.integers(0, 999), KEYS, FEEDS) | st.builds(
    Retire, KEYS, st.just(T0), st.none() | FEEDS
)


@pytest.mark.parametrize("pack_every_ms", [HOUR_MS, -1])
@given(st.lists(st.lists(st.lists(ITEMS, min_size=1, max_size=6), max_size=3), max_size=3))
def test_the_newest_since_retirement_is_last_however_it_was_batched(pack_every_ms, commits):
    newest = {}
    for item in (item for packs in commits for items in packs for item in items):
        if isinstance(item, Retire):
            for feed in [item.feed] if item.feed else ["van", "door"]:
                newest.pop(f"{feed}/{item.key}", None)
        elif item.time >= newest.get(name := f"{item.feed}/{item.key}", item).time:
            newest[name] = item
    with patch("agents.rules.last_readings._PACK_EVERY_MS", pack_every_ms):
        assert table_after(*commits) == {name: it.data["value"] for name, it in newest.items()}


def test_packed_times_are_exact_until_they_are_forgotten():
    packed = PackedTimes()
    for number in range(5_000):
        packed.add(f"key-{number}", number - 10)
    assert [packed.pop(key) for key in ("key-0", "key-0", "other")] == [-10, None, None]
    packed.forget(before=1_000)
    assert [packed.pop(f"key-{n}") for n in range(5_000)] == [None] * 1_010 + [*range(1_000, 4_990)]


@pytest.mark.parametrize("together", [True, False])
def test_a_clock_that_once_jumped_ahead_hides_nothing(together):
    jumped, queued = reading(9_000 * DAY_MS, "jumped", received=10), reading(-HOUR_MS, "queued")

    def last_of(*items):
        return table_after(*([[items]] if together else [[[item]] for item in items]))["van/a"]

    assert last_of(reading(0, "before"), jumped, queued) == "jumped"
    assert last_of(jumped, reading(20, "mended"), queued) == "mended"


def test_an_older_reading_is_not_last_after_a_restart(fridges, send, processes, follow, name, web):
    config, table = fridges(), follow(f"{name}.devices")

    def temps():
        lasts = (READING.decode(record.value()) for record in table.records())
        return {it.key: it.data["temp"] for it in lasts if it.feed == "fridge"}

    worker = processes.worker(config).wait_ready(web)
    send(*((key, 7200, 4) for key in "abcd"))
    wait_for(lambda: len(temps()) == 4)
    worker.stop()

    processes.worker(config).wait_ready(web)
    send(*((key, 0, 30) for key in "abcdefgh"), ("d", 7201, 5))
    wait_for(lambda: len(temps()) == 8 and temps()["d"] == 5)
    assert [temps()[key] for key in "abce"] == [4, 4, 4, 30]
