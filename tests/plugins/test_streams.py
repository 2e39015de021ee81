"""Streams, sinks and sends, through `test_context`."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest


async def test_filters_group_by_and_processors_run_in_their_order(plugin):
    site = plugin("""
        class Sale(faust.Record):
            shop: int
            amount: int

        @app.agent(app.topic("sales", key_type=str, value_type=Sale))
        async def total(stream):
            stream = stream.filter(lambda it: it.amount > 0).group_by(Sale.shop).echo("copies")
            stream.add_processor(lambda it: it.amount * 2)
            async for doubled in stream.filter(lambda doubled: doubled < 10):
                yield stream.current_event.key, doubled
    """)
    async with site.total.test_context() as agent:
        for amount in (0, 3, 5):
            await agent.put(site.Sale(7, amount))

    assert agent.results == {0: ("7", 6)}
    assert [it.topic for it in agent.sent] == ["copies"] * 2
    assert [leg.topics for leg in agent.legs] == [("sales",), ["t.total-Sale.shop-repartition"]]


async def test_take_gives_full_groups_then_the_rest_when_its_time_is_up(plugin):
    site = plugin("""
        @app.agent()
        async def batch(stream):
            async for values in stream.filter(bool).take(2, within=0.2):
                yield list(values)
    """)
    async with site.batch.test_context() as agent:
        for value in (1, 0, 2, 3):
            await agent.put(value)
        while len(agent.results) < 2:
            await asyncio.sleep(0.01)
        await agent.put(4)

    assert list(agent.results.values()) == [[1, 2], [3], [4]]


async def test_an_agent_may_leave_its_loop_and_begin_another(plugin):
    site = plugin("""
        @app.agent()
        async def pairs(stream):
            while True:
                async for first in stream:
                    break
                async for second in stream:
                    yield first, second
                    break
    """)
    async with site.pairs.test_context() as agent:
        for value in "abcd":
            await agent.put(value)

    assert list(agent.results.values()) == [("a", "b"), ("c", "d")]


async def test_sinks_replies_timestamps_headers_and_callbacks(plugin):
    site = plugin("""
        out, seen, confirmed = app.topic("out"), [], []

        @app.agent()
        async def other(stream):
            async for _ in stream:
                pass

        @app.agent(sink=[out, other, seen.append])
        async def relay(stream):
            async for event in stream.events():
                if event.value == 1:
                    both = [("a", b"1"), ("a", None)]
                    await out.send(value=0, timestamp=1.5, headers=both, callback=confirmed.append)
                yield event.value
    """)
    async with site.relay.test_context() as agent:
        await agent.put(1, reply_to="answers")

    first = agent.sent[0]
    assert (first.time_ms, first.headers) == (1500, [("a", b"1"), ("a", None)])
    assert [it.topic for it in agent.sent] == ["out", "answers", "out", "t-other"]
    assert (site.seen, len(site.confirmed)) == ([1], 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timestamp": 1.7e12}, "seconds since 1970"),
        ({"key": 5}, "key_serializer"),
        ({"partition": 999}, "no partition 999"),
    ],
)
async def test_a_send_that_kafka_would_refuse_fails_its_event_alone(plugin, options, message):
    site = plugin("""
        @app.agent()
        async def relay(stream):
            async for options in stream:
                await app.send("out", value="before")
                await app.send("out", **options)
    """)
    async with site.relay.test_context() as agent:
        with pytest.raises((ValueError, TypeError), match=message):
            await agent.put(options)
        await agent.put({"value": "fine"})

    assert [it.value for it in agent.sent] == [b'"before"', b'"fine"']


UNIT_TESTS = """
from unittest.mock import AsyncMock
import asyncio, pytest, orders

@pytest.fixture
async def app():
    orders.app.loop = asyncio.get_running_loop()
    orders.app.finalize()
    orders.app.conf.store = "memory://"
    orders.app.flow_control.resume()
    orders.counts.clear()

@pytest.mark.parametrize("run", range(2))
async def test_counts(app, monkeypatch, run):
    monkeypatch.setattr(orders.shipped, "send", send := AsyncMock())
    orders.counts["a"] = 5
    async with orders.count.test_context() as agent:
        event = await agent.put("box", key="a")
    assert (orders.counts["a"], agent.results[event.message.offset]) == (6, "box")
    send.assert_awaited_once_with(value="box")

async def test_nothing_reaches_kafka():
    with pytest.raises(Exception, match="no Kafka"):
        await orders.shipped.send(value=1)
"""
ORDERS = """
from app.plugin import app

counts, shipped = app.Table("counts", default=int), app.topic("shipped")

@app.agent(app.feed("order"))
async def count(orders):
    async for key, order in orders.items():
        counts[key] += 1
        await shipped.send(value=order)
"""


def test_a_users_own_pytest_needs_neither_kafka_nor_a_config(tmp_path):
    (tmp_path / "orders.py").write_text(ORDERS)
    (tmp_path / "test_orders.py").write_text(UNIT_TESTS)
    options = ["-q", "-p", "asyncio", "--asyncio-mode=auto"]
    env = {"PYTHONPATH": str(Path(__file__).parents[2]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options], cwd=tmp_path, env=env, capture_output=True
    )

    assert b"3 passed" in done.stdout, done.stdout + done.stderr
