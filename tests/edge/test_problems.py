"""The edge's own problems: events through crashes and clock steps."""

import asyncio
from contextlib import closing

import pytest

from edge.clock import Clock
from edge.line import SourcePort
from edge.problems import OwnProblems
from edge.spool.queue import Spool, Work
from edge.store import Store
from edge.uplink import restate
from feeds.intake.shipments import Intake
from models.problems import DATA_LOST, Problem
from models.raw import EdgeHealth, Heartbeat, Shipment
from tests.edge.harness import configure
from tests.edge.test_spool import FRESH, add, drain, numbered, open_spool

NOW = 1_800_000_000_000


def loss(**more):
    return Problem(rule=DATA_LOST, key="e/s", what="lost", remedy="mend it", count=1, **more)


def beat(time=NOW, **more):
    return Heartbeat(time, 5000, {}, EdgeHealth(), **more)


async def test_an_event_is_stored_with_the_next_cursor_and_told_once_after_a_crash(tmp_path):
    config = configure(tmp_path)
    store = Store(Spool("fleet", config.edge), Clock())
    line = SourcePort("s", "test", store)
    OwnProblems(config, store, {"s": line})
    storing = asyncio.create_task(store.run())
    line.reporter.note(loss())
    await line.store([], {"past": b"the loss"})
    storing.cancel()
    await store.close()
    with closing(open_spool(tmp_path)) as spool:
        spool.commit(Work([beat(), beat()]))
        assert [each.events for each in drain(spool).beats] == [[loss()], []]


def test_an_event_outlives_the_eviction_of_its_heartbeat(tmp_path):
    with closing(open_spool(tmp_path, max_size="200kB", **FRESH)) as spool:
        spool.commit(Work([beat()], events=[loss(since=NOW)]))
        for number in range(30):
            add(spool, numbered([number], 10_000))
        spool.commit(Work([beat(NOW + 1)]))
        assert [(it.time, it.events) for it in drain(spool).beats] == [(NOW + 1, [loss(since=NOW)])]


@pytest.mark.parametrize("is_set_by_now", [True, False])
def test_a_problems_times_follow_its_heartbeat_through_a_step_of_the_clock(is_set_by_now):
    unset = beat(90_000, problems=[loss(since=30_000)], events=[loss(since=80_000, last=85_000)])
    shipment = Shipment("e", 1, 0, [unset], NOW if is_set_by_now else 90_000, True, {}, {})
    restate(shipment, NOW - 90_000 if is_set_by_now else 0)
    (opened,) = Intake().open(shipment, 0, 0, NOW)
    times = opened.time, opened.problems[0].since, opened.events[0].since, opened.events[0].last
    assert [NOW - time for time in times] == [0, 60_000, 10_000, 5_000]
