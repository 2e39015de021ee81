"""An `edge_filter` that rests on a model, whose thread the tests hold up."""

import asyncio
import base64
import threading
from contextlib import asynccontextmanager, contextmanager

import pytest

from edge import screening
from edge.filtering import Filtering
from edge.room import FillLimit
from feeds.edge_filter import feeds_for_edge
from models.extensions import Extensions
from tests.edge.harness import SourceUnderTest, configure, send
from tests.support import eventually, free_port, wait_for
from tests.support.onnx_models import DARK, LIGHT, brightness, save

STEP = {"seen": {"model": "m.onnx", "input": "content"}}
FEED = {"from": "s", "format": "raw", "enrich": STEP, "edge_filter": "seen.label == 'light'"}


@asynccontextmanager
async def filtered(folder):
    save(brightness(), folder)
    config = configure(folder, {"type": "file", "path": "in/"}, {"f": FEED})
    it, feeds = SourceUnderTest(config), feeds_for_edge(config, Extensions())
    (screen,) = Filtering(config, feeds, {"s": it.line}, it.store).screens
    it.model, it.screening = feeds.plans["f"].steps[0].model, asyncio.create_task(screen.run())
    it.acknowledged = []
    tasks = [it.screening, *map(asyncio.create_task, (it.store.run(), it.deliver()))]
    try:
        yield it
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await it.store.close()


@contextmanager
def busy(model):
    free = threading.Event()
    model.thread.submit(free.wait)
    try:
        yield
    finally:
        free.set()


def put(it, *payloads):
    for n, payload in enumerate(payloads):
        messages = [it.line.message(payload)] if payload else []
        it.line.put(messages, {"at": b"%d" % n}, lambda n=n: it.acknowledged.append(n))


async def test_nothing_is_acknowledged_before_it_is_judged_and_the_spool_goes_on(tmp_path):
    async with filtered(tmp_path) as it:
        with busy(it.model):
            put(it, DARK, LIGHT, None, b"no picture!", DARK, LIGHT + b" ")
            await it.store.flush()
            assert (it.acknowledged, it.line.keeps_up) == ([], True)
        assert await it.has(3) == [LIGHT, b"no picture!", LIGHT + b" "]
        assert it.acknowledged == list(range(6))
        assert (it.store.count("received"), it.store.count("filtered")) == (5, 2)
        assert not it.store.reporter.take_noted()


@pytest.mark.parametrize("limit", ["LONGEST_WAIT_S", "LONGEST_TURN_S"])
async def test_a_live_source_is_sent_unfiltered_rather_than_kept_waiting(
    tmp_path, monkeypatch, limit
):
    monkeypatch.setattr(screening, limit, 0)
    async with filtered(tmp_path) as it:
        with busy(it.model):
            put(it, DARK, DARK)
            assert await it.has(2) == [DARK, DARK]
        (problem,) = it.store.reporter.take_noted()
        assert (problem.rule, problem.key, problem.count) == ("model_failing", "f.seen", 2)


async def test_a_folder_waits_for_the_model_and_is_held_back(tmp_path, monkeypatch):
    monkeypatch.setattr(screening, "LONGEST_WAIT_S", 0)
    monkeypatch.setattr(screening, "LONGEST_TURN_S", 0)
    async with filtered(tmp_path) as it:
        it.line.share = FillLimit.BULK
        with busy(it.model):
            put(it, *[DARK + bytes(2**20)] * 5)
            last = asyncio.create_task(it.line.store([it.line.message(LIGHT)]))
            await it.store.flush()
            assert (it.line.keeps_up, it.line.messages) == (False, 5)
        await last
        assert await it.has(1) == [LIGHT]


async def test_a_stop_stores_what_is_not_yet_judged(tmp_path):
    async with filtered(tmp_path) as it:
        with busy(it.model):
            it.line.offer([it.line.message(DARK), it.line.message(LIGHT)])
            await it.store.flush()
            it.screening.cancel()
            await eventually(it.screening.done, "the stop")
            assert await it.has(2) == [DARK, LIGHT]


def test_an_edge_filters_by_its_model_and_takes_up_another(edge, tmp_path):
    save(brightness(), tmp_path)
    port, labels = free_port(), tmp_path / "l.txt"
    labels.write_text("dark\nlight\n")
    feed = FEED | {"enrich": {"seen": STEP["seen"] | {"labels": "l.txt"}}}
    it = edge({"s": {"type": "tcp", "listen": f"127.0.0.1:{port}"}}, feeds={"f": feed}).start()
    dark, light = base64.b64encode(DARK), base64.b64encode(LIGHT)

    send(port, b"%s\n%s\n" % (dark, light))
    assert it.wait_for_payload(light) == [light]

    labels.write_text("light\ndark\n")
    wait_for(lambda: it.process.output().count("is ready") == 2, "the restart")
    send(port, b"%s\n%s\n" % (light, dark))
    assert it.wait_for_payload(dark) == [light, dark]
