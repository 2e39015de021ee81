"""User code that is slow, hangs, fails or crashes its worker."""

import urllib.error
from contextlib import closing
from types import SimpleNamespace

import pytest

from agents.runtime import turns
from tests.sinks.receiver import Receiver
from tests.support import free_port, wait_for
from tests.support.processes import family_of, http_get, survivors
from tests.support.topics import produce, read_json, read_topic

SHORT_SESSION = {"session_timeout": "6s"}
SOON = {"after": "2s"}
FULL_LENGTH = pytest.mark.chaos

SLOW = """
    import time
    from app.plugin import app, format, function

    @function
    def slow(temp: float) -> float:
        time.sleep(0.004)
        return temp

    @format
    def slow_rows(payload):
        for line in payload.decode().splitlines()[1:]:
            time.sleep(0.004)
            yield dict(zip(("id", "temp"), line.split(",")))
"""


@pytest.mark.parametrize(
    "where", ["feed", *(pytest.param(each, marks=FULL_LENGTH) for each in ("rule", "format"))]
)
def test_s9_a_large_file_through_slow_code_is_done_once_and_is_no_problem(
    with_plugin, processes, kafka, name, web, where
):
    rows = 6000
    feed = {"from": "fridges", "format": "slow_rows" if where == "format" else "csv", "key": "id"}
    feed |= {"fields": {"id": "str", "temp": "float"}}
    feed |= {"set": {"temp": "slow(temp)"}} if where == "feed" else {}
    rule = {"from": "fridge", "when": f"{'slow(temp)' if where == 'rule' else 'temp'} == {rows}"}
    config = with_plugin(
        SLOW, feeds={"fridge": feed}, rules={"last": rule}, worker=SHORT_SESSION, problems=SOON
    )
    worker = processes.worker(config).wait_ready(web)

    produce(kafka, f"{name}.in", ["id,temp\n" + "".join(f"a,{n + 1}\n" for n in range(rows))])

    assert [alert["rule"] for alert in read_json(kafka, f"{name}.alerts", at_least=1)] == ["last"]
    assert len(read_topic(kafka, f"{name}.feed.fridge")) == rows
    assert "restarts from its last commit" not in worker.output()


@pytest.mark.parametrize("seconds", [9, pytest.param(45, marks=FULL_LENGTH)])
def test_s9_one_call_may_outlast_the_session_timeout(
    with_plugin, send, processes, kafka, name, web, tmp_path, seconds
):
    source = f"""
        import time
        from app.plugin import app

        done = app.topic(f"{{app.conf.id}}.done")

        @app.agent(app.feed("fridge"))
        async def ponder(fridges):
            async for fridge in fridges:
                print(fridge.temp, file=open("calls", "a"), flush=True)
                time.sleep({seconds} * (fridge.temp == 1))
                await done.send(value=fridge.temp)
    """
    processes.worker(with_plugin(source, worker=SHORT_SESSION)).wait_ready(web)

    send(("a", 0, 1), ("a", 1, 2))
    read_topic(kafka, f"{name}.done", at_least=2)
    send(("a", 2, 3))

    assert read_json(kafka, f"{name}.done", at_least=3) == [1, 2, 3]
    assert (tmp_path / "calls").read_text().split() == ["1.0", "2.0", "3.0"]
    assert read_json(kafka, f"{name}.alerts") == []


def test_s9_a_call_that_never_returns_reaches_the_pager_of_a_lone_worker(
    with_plugin, send, processes, web, tmp_path
):
    source = """
        import os, time
        from app.plugin import function

        @function
        def hang(temp: float) -> float:
            while not os.path.exists("go"):
                time.sleep(0.1)
            return temp
    """
    with closing(Receiver()) as pager:
        config = with_plugin(
            source,
            rules={"warm": {"from": "fridge", "when": "hang(temp) > 8"}},
            sinks={"pager": {"type": "http", "from": "alerts", "url": pager.url}},
            problems=SOON,
        )
        worker = processes.worker(config).wait_ready(web)

        send(("a", 0, 9))

        [page, *_] = wait_for(lambda: [request.json for request in pager.requests])
        assert (page["rule"], page["key"]) == ("stage_stuck", "rules")
        assert "hang() at site.py" in page["message"]
        family = family_of(worker.pid)

        (tmp_path / "go").touch()

        wait_for(lambda: any(it.json["rule"] == "warm" for it in pager.requests))
        wait_for(lambda: any(it.json["state"] == "resolved" for it in pager.requests))
        wait_for(lambda: [process.pid for process in survivors(family)] == [worker.pid])


HANGING = """
    import asyncio, os
    from app.plugin import app

    @app.agent(app.feed("fridge"))
    async def ask_the_oracle(fridges):
        async for fridge in fridges:
            while not os.path.exists("go"):
                await asyncio.sleep(0.1)
"""


def test_s8_an_agent_that_hangs_is_named_by_stage_stuck(
    with_plugin, send, processes, told, web, tmp_path
):
    processes.worker(with_plugin(HANGING, problems=SOON)).wait_ready(web)

    send(("a", 0, 1))

    alert = told("stage_stuck")
    assert alert["key"] == "plugins"
    assert "the agent ask_the_oracle" in alert["message"]
    (tmp_path / "go").touch()
    assert told("stage_stuck", "resolved")["id"] == alert["id"]


@FULL_LENGTH
def test_an_agent_that_hangs_fails_the_health_check(with_plugin, send, processes, web):
    processes.worker(with_plugin(HANGING, problems=SOON)).wait_ready(web)

    send(("a", 0, 1))

    def complaint():
        try:
            http_get(web, "/healthz")
        except urllib.error.HTTPError as error:
            return error.read().decode()

    assert wait_for(complaint).startswith("plugins task")


def test_a_batch_that_ends_one_worker_after_another_is_stage_stuck(
    with_plugin, send, processes, told, name, web
):
    source = """
        import os
        from app.plugin import function

        @function
        def crash(temp: float) -> float:
            os._exit(3)
    """
    rules = {"warm": {"from": "fridge", "when": "crash(temp) > 8"}}
    worker = processes.worker(with_plugin(source, rules=rules, problems=SOON)).wait_ready(web)
    send(("a", 0, 9))

    for _ in range(4):
        assert worker.wait() == 3
        worker.start()

    alert = told("stage_stuck")
    assert f"of {name}.readings partition" in alert["message"]


def test_functions_and_agents_that_go_on_failing_are_told(with_plugin, send, processes, told, web):
    source = """
        from app.plugin import app, function

        @function
        def score(temp: float) -> float:
            raise PermissionError("the key hunter2 is wrong")

        @app.agent(app.feed("fridge"))
        async def picky(fridges):
            async for fridge in fridges:
                raise ValueError("hunter2")
    """
    rules = {"odd": {"from": "fridge", "when": "score(temp) > 8"}}
    processes.worker(with_plugin(source, rules=rules)).wait_ready(web)

    send(*(("a", second, 1) for second in range(30)))

    function, agent = told("rule_failed"), told("dead_letters")
    assert (function["key"], agent["key"]) == ("score()", "agent:picky")
    assert "PermissionError at site.py:6" in function["message"]
    assert "hunter2" not in f"{function}{agent}"


def test_a_worker_that_cannot_prepare_says_why_in_the_status(fridges, processes):
    config = fridges(registry={"url": f"http://127.0.0.1:{free_port()}"})
    processes.worker(config)

    def status():
        done = processes.run("status", "--check", config=config)
        return done if "a worker cannot start" in done.stdout else None

    done = wait_for(status)
    assert done.returncode == 1
    assert "registry" in done.stdout


async def test_one_slow_call_does_not_slow_a_worker_that_is_always_committing(monkeypatch):
    now, commits = [0.0], turns.Commits()

    async def sleep(seconds):
        now[0] += seconds

    monkeypatch.setattr(turns, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(turns, "asyncio", SimpleNamespace(sleep=sleep))
    commits.note_long_turn(8)
    with commits.in_flight():
        for _ in range(1000):
            await commits.let_finish()
    assert now[0] == pytest.approx(2, abs=0.1)
