"""A feed's heartbeats close the windows of a partition that has gone quiet."""

import json
from itertools import count
from types import SimpleNamespace

import pytest

from agents.plugins.clocks import GRACE_S, Lane, Survey
from agents.plugins.closing import WindowCloser
from agents.plugins.events import origin_of
from agents.plugins.testing import LocalTask
from agents.runtime.task import Batch
from models.packs import Pack
from models.readings import Beat, Meta, Reading
from models.shares import applied
from models.stored_packs import PACK

T = 1_700_000_040  # A whole minute.
TOPIC = "t.readings"
COUNTER = """
    closed = []
    counts = app.Table(
        "counts", default=int, on_window_close=lambda key, n: closed.append((key[1][0] - {T}, n))
    ).{windows}

    @app.agent(app.feed("fridge"))
    async def count(stream):
        async for _ in stream{how}:
            counts["all"] += 1
"""


def heard(at, edge="e"):
    time = (T + at) * 1000
    return Reading("fridge", "a", time, {"id": "a"}, Meta(edge, "fridges", time, time))


def beats(start, stop, edge="e", listened=5000):
    times = range(start + 5, stop + 1, 5)
    return [Beat(edge, (T + at) * 1000, 5000, {"fridges": listened}, True) for at in times]


class Partition:
    """A task that is given packs by hand, in an installation that has no other backlog."""

    def __init__(self, site):
        self.closed, self._agent, self._sent, self._stored = site.closed, site.count, [], {}
        self._open()

    @property
    def late(self):
        return [json.loads(it.value)["reason"][:4] for it in self._sent].count("late")

    async def give(self, *items):
        record = SimpleNamespace(offset=0, timestamp=0, value=PACK.encode(Pack.of(items), 2))
        batch = Batch(self._task, TOPIC, 0, [record], True)
        await self._agent.deliver(batch, None)
        for _ in range(3):  # A lane notes a time, and has delivered it at a later survey.
            await self._closer.after_batch(batch)

    def restart(self):
        for name, share in self._task._shares.items():
            self._stored[name] = applied(self._stored.get(name, {}), share.changes())
        self._open()

    def _open(self):
        task = self._task = LocalTask(self._agent.app)
        task.sent, task._stored = self._sent, dict(self._stored)
        lane = Lane([origin_of(self._agent.name, TOPIC, 0)], [], is_feed=True)
        self._closer = WindowCloser(self._agent.app, task, [lane])
        task.closer = lambda: self._closer


@pytest.fixture
async def partition(plugin, monkeypatch):
    sites, seconds = [], count(step=GRACE_S)
    clock = SimpleNamespace(monotonic=lambda: next(seconds))
    monkeypatch.setattr("agents.plugins.closing.time", clock)

    async def new(windows="tumbling(60, expires=10)", how=""):
        sites.append(site := plugin(COUNTER.format(T=T, windows=windows, how=how)))
        site.app.lanes.survey = lambda: Survey(clock.monotonic(), {}, {})
        await site.count.find_legs()
        return Partition(site)

    yield new
    for site in sites:
        await site.count.on_stop()


async def test_a_window_closes_once_after_enough_listening_time(partition):
    task = await partition()
    await task.give(heard(10), heard(20), *beats(20, 50), *beats(50, 500, listened=0))
    task.restart()
    await task.give(*beats(500, 525))
    assert task.closed == []
    await task.give(*beats(525, 530))
    assert task.closed == [(0, 2)]
    task.restart()
    await task.give(*beats(530, 900))
    assert (task.closed, task.late) == ([(0, 2)], 0)


async def test_every_hopping_window_of_the_last_event_closes(partition):
    task = await partition("hopping(60, 20, expires=10)")
    await task.give(heard(5))
    for at in range(5, 100, 5):
        await task.give(*beats(at, at + 5))
    assert task.closed == [(-40, 1), (-20, 1), (0, 1)]


@pytest.mark.parametrize("at_once", [1, 7, 1000])
@pytest.mark.parametrize(
    ("time", "closed", "late"),
    [("", [(0, 2), (60, 2), (120, 1)], 1), (".relative_to_now()", [(0, 2), (60, 3), (120, 1)], 0)],
)
async def test_a_backlog_gives_the_same_windows_and_later_ones_are_not_late(
    partition, at_once, time, closed, late
):
    task = await partition(f"tumbling(60, expires=10){time}")
    items = [heard(10), *beats(10, 40), heard(15), *beats(40, 400)]
    items += [heard(30), heard(70), heard(80), heard(130), *beats(400, 500)]
    for start in range(0, len(items), at_once):
        await task.give(*items[start : start + at_once])
    assert (task.closed, task.late) == (closed, late)


async def test_an_edge_that_is_cut_off_keeps_its_window_open(partition):
    task = await partition()
    await task.give(heard(10), heard(10, "cut"), *beats(10, 15, "cut"), *beats(10, 600))
    assert task.closed == []
    await task.give(heard(20, "cut"), *beats(15, 600, "cut"))
    assert (task.closed, task.late) == ([(0, 3)], 0)


async def test_an_edge_that_is_retired_keeps_none_open(partition):
    task = await partition()
    await task.give(heard(10, "old"), *beats(10, 15, "old"), Beat("old", T * 1000, 5000, {}, True))
    await task.give(*beats(15, 100))
    assert task.closed == [(0, 1)]


async def test_messages_that_a_relay_still_holds_are_waited_for(partition):
    task = await partition()
    gap = Beat("e", (T + 15) * 1000, 5000, {}, merged_until=(T + 600) * 1000)
    await task.give(heard(10), *beats(10, 15), gap, *beats(15, 590), heard(20), *beats(590, 700))
    assert (task.closed, task.late) == ([(0, 2)], 0)


async def test_idle_time_makes_nothing_late_that_take_holds(partition):
    task = await partition(how=".take(2, within=3600)")
    await task.give(heard(1), heard(2), heard(3), *beats(5, 600), heard(4))
    await task.give(heard(100), heard(101))
    assert (task.closed, task.late) == ([(0, 2)], 0)
