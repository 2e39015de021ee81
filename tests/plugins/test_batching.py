"""The same events give the same windows, however they are cut into batches."""

import json
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition

from agents.plugins import STAGE
from agents.plugins.closing import WindowCloser
from agents.plugins.testing import LocalTask
from agents.runtime.task import Batch

T = 1_700_000_040
COUNTS = """
    closed = []
    counts = app.Table(
        "counts", default=int, on_window_close=lambda key, n: closed.append((key[1][0], key[0], n))
    ).tumbling(10, expires=1)
    source = app.topic("in")
"""
COUNTER = """
    @app.agent(source)
    async def {name}(stream):
        async for _ in stream:
            counts["{name}"] += 1
"""
TAKER = """
    @app.agent(source)
    async def second(stream):
        async for some in stream.take(4, within=60):
            for _ in some:
                counts["second"] += 1
"""


async def closed_windows(site, values, batch_size):
    """Gives the agents a value each 5 s, as their stage would. Nothing may be a dead letter."""
    app = site.app
    app.connect_agents()
    await app.plugin_stage.find_inputs()
    stage, task = app.stages[STAGE], LocalTask(app)
    task.positions[TopicPartition("in", 0)] = 0
    closer = WindowCloser(app, task, app.lanes.of(task))
    task.closer = lambda: closer
    stamps = ({"offset": n, "timestamp": (T + 5 * n) * 1000} for n in range(len(values)))
    records = [
        SimpleNamespace(key=None, value=json.dumps(value).encode(), headers=[], **stamp)
        for value, stamp in zip(values, stamps, strict=True)
    ]
    for first in range(0, len(records), batch_size):
        await stage.deliver(Batch(task, "in", 0, records[first : first + batch_size], True))
    for agent in app.plugin_agents():
        await agent.on_stop()
    assert task.sent == []
    return [(start - T, key, count) for start, key, count in site.closed]


@pytest.mark.parametrize("batch_size", [1, 3, 8])
@pytest.mark.parametrize("second", [COUNTER.format(name="second"), TAKER], ids=["loop", "take"])
async def test_two_agents_of_one_topic_both_count_every_event(plugin, second, batch_size):
    site = plugin(COUNTS + COUNTER.format(name="first") + second)

    assert await closed_windows(site, [1] * 8, batch_size) == [
        (start, agent, 2) for start in (0, 10, 20) for agent in ("first", "second")
    ]


async def test_an_agent_that_uses_no_window_holds_none_open(plugin):
    idle = COUNTER.format(name="idle").replace('counts["idle"] += 1', "pass")
    site = plugin(COUNTS + COUNTER.format(name="first") + idle)

    assert await closed_windows(site, [1] * 4, 4) == [(0, "first", 2)]


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize("values", ["stream", "stream.filter(bool)"])
async def test_events_that_are_not_counted_close_windows_too(plugin, values, batch_size):
    site = plugin(f"""{COUNTS}
    @app.agent(source)
    async def count(stream):
        async for is_error in {values}:
            if is_error:
                counts["errors"] += 1
    """)

    assert await closed_windows(site, [1, 1, 0, None], batch_size) == [(0, "errors", 2)]


async def test_they_do_so_by_the_tables_own_time_if_they_have_one(plugin):
    site = plugin(f"""{COUNTS}
    class Call(faust.Record):
        at: float

    counts = counts.relative_to_field(Call.at)

    @app.agent(app.topic("in", value_type=Call))
    async def count(stream):
        async for call in stream:
            if call.at and call.at < {T + 10}:
                counts["early"] += 1
    """)
    times = [T, T + 10, None, None, T * 1000, T + 1, T + 11]

    assert await closed_windows(site, [{"at": at} for at in times], 1) == [(0, "early", 2)]
