"""An agent as a worker runs it, given batches by hand: what it stores, and what it gives up."""

import json
from types import SimpleNamespace

import pytest

from agents.plugins.clocks import Lane
from agents.plugins.closing import WindowCloser
from agents.plugins.events import origin_of
from agents.plugins.held import HELD_TABLE, HeldEvents
from agents.plugins.testing import LocalTask
from agents.runtime.task import Batch
from models.faults import UserError
from models.shares import applied

T = 1_700_000_040


@pytest.fixture
async def run():
    """`await run(agent)` gives a task of its own, with `give(*values)` and `sent_to(topic)`."""
    started = []

    async def start(agent, held=None):
        await agent.find_legs()
        started.append(agent)
        task = LocalTask(agent.app)
        task._stored[HELD_TABLE.encode()] = held or {}
        closer = WindowCloser(agent.app, task, [Lane([origin_of(agent.name, "in", 0)], [])])
        task.closer = lambda: closer

        async def give(*values, at=0):
            stamp = {"timestamp": (T + at) * 1000, "key": b"k", "headers": [("h", None)]}
            records = [
                SimpleNamespace(offset=n, value=json.dumps(it).encode(), **stamp)
                for n, it in enumerate(values)
            ]
            await agent.deliver(Batch(task, "in", 0, records, True), None)

        task.give = give
        task.sent_to = lambda topic: [json.loads(it.value) for it in task.sent if it.topic == topic]
        return task

    yield start
    for agent in started:
        await agent.on_stop()


TAKER = """
    @app.agent(app.topic("{topic}", "other"), sink=[app.topic("out")])
    async def batch(stream):
        async for events in stream.take_events(3, within=60):
            yield [[it.value, it.key.decode(), it.headers, 1 / it.value] for it in events]
"""


async def held_after(run, agent, *values):
    task = await run(agent)
    await task.give(*values)
    return applied({}, HeldEvents.of(task).changes())


async def test_what_take_holds_outlasts_its_task(plugin, run):
    held = await held_after(run, plugin(TAKER.format(topic="in")).batch, 1, 1, 1, 2, 4)
    assert len(held) == 2

    task = await run(plugin(TAKER.format(topic="in")).batch, dict(held))
    await task.give(5)

    assert task.sent_to("out") == [[[n, "k", {"h": None}, 1 / n] for n in (2, 4, 5)]]
    assert applied(held, HeldEvents.of(task).changes()) == {}


async def test_an_agent_that_no_longer_takes_gets_what_was_held_first(plugin, run):
    held = await held_after(run, plugin(TAKER.format(topic="in")).batch, 1, 2)
    edited = plugin("""
        @app.agent(app.topic("in"), sink=[app.topic("out")])
        async def batch(stream):
            async for value in stream:
                yield value
    """)

    task = await run(edited.batch, held)
    await task.give(3)

    assert task.sent_to("out") == [1, 2, 3]


async def test_what_was_held_for_a_removed_agent_becomes_dead_letters(plugin, run):
    held = await held_after(run, plugin(TAKER.format(topic="in")).batch, 1, 2)
    site = plugin(TAKER.format(topic="in").replace("def batch", "def renamed"))
    site.app.connect_agents()
    task = await run(site.renamed, held)
    site.app.shared.destinations = task.destinations

    await site.app.plugin_stage._give_up_stranded(task, None)

    assert [it["source"] for it in task.sent_to("t.dead")] == ["agent:batch"] * 2


async def test_a_group_that_fails_is_a_dead_letter_for_each_event(plugin, run):
    task = await run(plugin(TAKER.format(topic="in")).batch)

    await task.give(1, 0, 2, 4, 4, 4)

    assert [it["reason"] for it in task.sent_to("t.dead")] == [
        "ZeroDivisionError: division by zero"
    ] * 3
    assert [[row[0] for row in rows] for rows in task.sent_to("out")] == [[4, 4, 4]]


async def test_an_event_with_no_key_to_group_by_is_a_dead_letter(plugin, run):
    site = plugin("""
        @app.agent(app.topic("in"))
        async def regroup(stream):
            async for _ in stream.group_by(lambda it: it["shop"], name="shop"):
                pass
    """)
    task = await run(site.regroup)

    await task.give({}, {"shop": 7})

    [letter], [relayed] = task.sent_to("t.dead"), task.sent[1:]
    assert letter["reason"] == "KeyError: 'shop'"
    assert (relayed.key, relayed.value, relayed.headers[0]) == (b"7", b'{"shop": 7}', ("h", None))


@pytest.mark.parametrize(
    ("statement", "reason"),
    [("1 / 0", "ZeroDivisionError"), ("counts[key[0]][key[1]] = 9", "has closed")],
)
async def test_a_window_whose_callback_fails_is_a_dead_letter(plugin, run, statement, reason):
    site = plugin(f"""
        out = app.topic("out")

        def close(key, count):
            out.send_soon(value=key[0])
            if key[0] == "a":
                {statement}

        counts = app.Table("counts", default=int, on_window_close=close).tumbling(10, expires=1)

        @app.agent(app.topic("in"))
        async def count(stream):
            async for word in stream:
                counts[word] += 1
    """)
    task = await run(site.count)

    await task.give("a", "b")
    await task.give("c", at=11)

    [letter] = task.sent_to("t.dead")
    assert reason in letter["reason"]
    assert task.sent_to("out") == ["b"]
    assert [report.problem.rule for report in task.reporter.take()] == ["data_lost"]


@pytest.mark.parametrize(
    ("set_up", "told"),
    [("raise KeyError('secret')", "KeyError$"), ("getattr(stream, 'noack')()", "use take")],
)
async def test_an_agent_that_fails_before_its_loop_cannot_run(plugin, set_up, told):
    site = plugin(f"@app.agent()\nasync def broken(stream):\n    {set_up}")

    with pytest.raises(UserError, match=f"the agent broken cannot run: .*{told}"):
        await site.broken.find_legs()
