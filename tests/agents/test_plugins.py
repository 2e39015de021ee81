"""The user's own agents get the same guarantee as ours."""

import base64
import json

import pytest

from tests.support import wait_for
from tests.support.processes import get_json
from tests.support.topics import read_json

COUNTER = """
    from app.plugin import app

    counts = app.Table("counts", default=int)
    history = app.Table("history", default=list)
    numbered = app.topic(f"{app.conf.id}.numbered")

    @app.agent(app.feed("fridge"))
    async def number(fridges):
        async for key, fridge in fridges.items():
            counts[key] += 1
            history[key].append(fridge.temp)
            del history[key][:-2]
            value = {"id": fridge.id, "n": counts[key], "last_two": history[key]}
            await numbered.send(key=key, value=value)
            if fridge.temp == 13:
                raise ValueError("unlucky")

    @app.page("/counts")
    async def show_counts(view, request):
        return view.json(dict(counts))
"""


def test_an_agents_table_and_sends_are_exact_under_kills(
    with_plugin, send, processes, follow, name, web
):
    worker = processes.faust_worker(with_plugin(COUNTER)).wait_ready(web)
    numbered = follow(f"{name}.numbered")
    keys, each = [f"k{n}" for n in range(10)], 400

    for part in range(5):
        steps = range(part * each, (part + 1) * each)
        send(*((key, step, 100 + step) for step in steps for key in keys))
        wait_for(lambda part=part: len(numbered.records()) > part * each * len(keys))
        worker.restart()

    wait_for(lambda: len(numbered.records()) >= 5 * each * len(keys))
    for key in keys:
        found = [(row["n"], row["last_two"]) for row in numbered.json() if row["id"] == key]
        assert found == [(n + 1, [99.0 + n, 100.0 + n][-n - 1 :]) for n in range(5 * each)]
    worker.wait_ready(web)
    assert get_json(web, "/counts") == dict.fromkeys(keys, 5 * each)


def test_an_event_that_raises_is_a_dead_letter_and_leaves_no_trace(
    with_plugin, send, processes, kafka, name, web
):
    processes.worker(with_plugin(COUNTER)).wait_ready(web)

    send(("a", 0, 1), ("a", 1, 13), ("a", 2, 13), ("a", 3, 2))

    assert read_json(kafka, f"{name}.numbered", at_least=2) == [
        {"id": "a", "n": 1, "last_two": [1.0]},
        {"id": "a", "n": 2, "last_two": [1.0, 2.0]},
    ]
    letters = read_json(kafka, f"{name}.dead", at_least=2)
    assert [letter["reason"] for letter in letters] == ["ValueError: unlucky"] * 2
    assert letters[0]["source"] == "agent:number"
    assert json.loads(base64.b64decode(letters[0]["payload"]))["data"] == {"id": "a", "temp": 13.0}


def test_agents_chain_through_topics_and_read_alerts(
    with_plugin, send, processes, kafka, name, web
):
    source = """
        import faust
        from app.plugin import app, function

        @function
        def fahrenheit(celsius: float) -> float:
            return celsius * 1.8 + 32

        class Page(faust.Record):
            who: str
            year: int

        pages = app.topic(f"{app.conf.id}.pages", value_type=Page)
        copies = app.topic(f"{app.conf.id}.copies")

        @app.agent(app.alerts("warm"), sink=[pages])
        async def page(alerts):
            async for alert in alerts.filter(lambda alert: alert.state == "firing"):
                yield Page(alert.key, alert.time.year // 1000)

        @app.agent(pages)
        async def copy(stream):
            async for page in stream:
                await copies.send(value={"who": page.who, "millennium": page.year})

        @app.agent(app.feed("fridge"))
        async def echo(stream):
            async for fridge in stream:
                assert isinstance(fridge, app.record("fridge"))
                if fridge.id == "b":
                    await copies.send(value=fridge)
    """
    rules = {"warm": {"from": "fridge", "when": "fahrenheit(temp) > 50"}}
    processes.worker(with_plugin(source, rules=rules)).wait_ready(web)

    send(("a", 0, 20), ("a", 1, 0), ("b", 0, 0))

    copies = read_json(kafka, f"{name}.copies", at_least=2)
    assert sorted(copies, key=str) == [{"id": "b", "temp": 0.0}, {"who": "a", "millennium": 2}]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("app.feed('fridg')", "did you mean 'fridge'"),
        ("app.GlobalTable('t')", "use a lookup"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_faulty_plugin_is_reported_with_its_line(with_plugin, processes, line, message):
    done = processes.run("worker", config=with_plugin(f"from app.plugin import app\n{line}\n"))

    assert done.returncode == 2
    assert "site.py:2" in done.stderr
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_a_record_that_breaks_a_built_in_agent_is_one_dead_letter(
    with_plugin, send, processes, kafka, name, web
):
    bug = """
        from agents.route.feed_topics import FeedTopics

        send = FeedTopics.send

        def send_or_fail(self, task, block):
            refused = send(self, task, block)
            if 13 in block.field("temp"):
                raise RuntimeError("a bug of ours")
            return refused

        FeedTopics.send = send_or_fail
    """
    rule = {"from": "fridge", "window": {"tumbling": "1h"}, "compute": {"total": "sum(temp)"}}
    processes.worker(with_plugin(bug, rules={"hourly": rule})).wait_ready(web)

    send(("a", 0, 1), ("a", 1, 13), ("a", 2, 2), ("a", 3600, 4))

    assert read_json(kafka, f"{name}.windows", at_least=1)[0]["values"] == {"total": 3.0}
    [letter] = read_json(kafka, f"{name}.dead", at_least=1)
    assert letter["reason"] == "RuntimeError: a bug of ours"
