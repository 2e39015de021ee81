import asyncio
import time
from functools import partial
from types import SimpleNamespace

import pytest

from app.dashboard.store import history, mirror, requests
from app.dashboard.store.alerts import AlertListing, AlertsView
from app.dashboard.store.copies import LatestValues
from app.dashboard.store.history import HistoryPages, TimeRange
from app.dashboard.store.mirror import Mirror, reading
from app.dashboard.store.requests import Loading, NotReady, answering
from clients.actions import write_actions
from clients.kafka import connected, ensure_topics, existing_topics, new_producer
from models.actions import Ack
from models.config import Config
from models.outputs import Alert, to_json
from models.times import now_ms
from models.topics import Topics
from tests.support import eventually
from tests.support.topics import delete_topics, produce


def config_for(name, servers):
    return Config.model_validate({"name": name, "kafka": {"servers": servers, "partitions": 2}})


@pytest.fixture
async def topic(kafka, name):
    config = config_for(name, kafka)
    await ensure_topics(config.kafka, [Topics(config).devices])
    return Topics(config).devices


@pytest.fixture
async def table(kafka_link, name, topic):
    made = Mirror(config_for(name, kafka_link.address).kafka, partial(LatestValues, topic))
    yield made
    await made.close()


@pytest.fixture(autouse=True)
def load(monkeypatch):
    """Whether the worker is busy. The tests' own process says nothing about that."""
    load = SimpleNamespace(busy=False)
    for module in (mirror, requests):
        monkeypatch.setattr(module, "is_busy", lambda: load.busy)
    monkeypatch.setattr(mirror, "FOLLOW_S", 0.02)
    monkeypatch.setattr(mirror, "PATIENCE_S", 60)
    return load


async def asked(table):
    """As by a web request: the values, and their age."""
    with answering() as request:
        return dict((await table.read()).values), request.age_s


@pytest.mark.parametrize("at_once", [1, 2**20])
async def test_it_shows_what_was_committed_before_the_call_and_nothing_else(
    kafka, name, topic, table, monkeypatch, at_once
):
    monkeypatch.setattr(mirror, "PARTITION_BYTES", at_once)
    settings = config_for(name, kafka).kafka
    async with connected(new_producer(settings, transactional_id=name), settings) as producer:
        async with producer.transaction():
            await producer.send(topic.name, b"1", b"kept")
            await producer.send(topic.name, b"1", b"deleted")
            await producer.send(topic.name, None, b"deleted")
        await producer.begin_transaction()
        await producer.send_and_wait(topic.name, b"2", b"kept")
        assert (await table.read()).values == {b"kept": b"1"}
        await producer.abort_transaction()
    produce(kafka, topic.name, [(b"new", b"3")])
    assert (await table.read()).values == {b"kept": b"1", b"new": b"3"}


async def test_it_costs_nothing_before_a_request_or_long_after(
    kafka, kafka_link, topic, table, monkeypatch
):
    monkeypatch.setattr(mirror, "KEPT_S", 0.2)
    produce(kafka, topic.name, [(b"a", b"1")])
    assert kafka_link.bytes_up == 0
    for _ in range(2):
        assert (await table.read()).values == {b"a": b"1"}
        await eventually(lambda: not table.running)
        assert table.copy.values == {}


async def test_it_keeps_up_while_watched_and_later_only_in_spare_time(
    kafka, kafka_link, topic, table, monkeypatch, load
):
    async def rests():
        before = kafka_link.bytes_up
        await asyncio.sleep(10 * mirror.FOLLOW_S)
        return kafka_link.bytes_up == before

    load.busy = True
    monkeypatch.setattr(mirror, "WATCHED_S", 3600)
    assert await asked(table) == ({}, 0)
    produce(kafka, topic.name, [(b"a", b"1")])
    await eventually(lambda: table.copy.values == {b"a": b"1"})
    monkeypatch.setattr(mirror, "WATCHED_S", 0)
    await eventually(rests)
    produce(kafka, topic.name, [(b"a", b"2")])
    assert (await rests(), table.copy.values) == (True, {b"a": b"1"})
    load.busy = False
    await eventually(lambda: table.copy.values == {b"a": b"2"})


async def test_a_busy_worker_answers_at_once_and_says_how_old_that_is(
    kafka, topic, table, monkeypatch, load
):
    monkeypatch.setattr(requests, "BRIEF_S", 60)
    monkeypatch.setattr(mirror, "FRESH_S", 3600)
    monkeypatch.setattr(mirror, "FOLLOW_S", 3600)
    await table.read()
    written = time.monotonic()
    produce(kafka, topic.name, [(b"a", b"1")])
    load.busy, behind_s = True, time.monotonic() - written
    values, age_s = await asked(table)
    assert (values, age_s >= behind_s) == ({}, True)
    load.busy = False
    assert await asked(table) == ({b"a": b"1"}, 0)


async def test_a_small_load_is_waited_for_and_a_large_one_tells_its_progress(
    kafka, name, topic, table, monkeypatch, load
):
    load.busy = True
    produce(kafka, topic.name, [(b"small", b"1")])
    assert await asked(table) == ({b"small": b"1"}, 0)

    for setting, value in {"LARGE_BYTES": 1_000, "PARTITION_BYTES": 1, "FRESH_S": 0}.items():
        monkeypatch.setattr(mirror, setting, value)
    for n in range(5):
        produce(kafka, topic.name, [(b"large", b"%d" % n * 2_000)])
    cold = Mirror(config_for(name, kafka).kafka, partial(LatestValues, topic))
    with pytest.raises(Loading, match=topic.name) as refusal:
        await asked(cold)
    assert 0 < refusal.value.progress < 1
    await eventually(lambda: cold.copy.values.get(b"large") == b"4" * 2_000)
    await cold.close()


async def test_a_topic_that_is_made_anew_is_read_anew(kafka, name, topic, table):
    produce(kafka, topic.name, [(b"old", b"1")] * 3)
    await table.read()
    delete_topics(kafka, name)
    settings = config_for(name, kafka).kafka

    async def is_gone():
        return topic.name not in await existing_topics(settings)

    await eventually(is_gone)
    await ensure_topics(settings, [topic])
    produce(kafka, topic.name, [(b"new", b"1")])
    await eventually(lambda: table.copy.values == {b"new": b"1"})


async def test_in_an_outage_it_says_so_and_then_recovers(
    kafka, kafka_link, topic, table, monkeypatch
):
    monkeypatch.setattr(mirror, "FRESH_S", 0)
    await table.read()
    kafka_link.cut()
    produce(kafka, topic.name, [(b"a", b"1")])
    monkeypatch.setattr(mirror, "PATIENCE_S", 0.5)
    with pytest.raises(NotReady, match=topic.name):
        await asked(table)
    kafka_link.mend()
    async with asyncio.timeout(60):
        while isinstance((await asyncio.gather(asked(table), return_exceptions=True))[0], NotReady):
            await asyncio.sleep(0.1)
    assert table.copy.values == {b"a": b"1"}


async def test_a_missing_topic_is_named(kafka, name):
    with pytest.raises(NotReady, match=rf"{name}\..*no such topic"):
        async with reading(AlertsView, config_for(name, kafka)) as alerts:
            await alerts.page(AlertListing(), now_ms())


async def test_an_old_mirror_and_a_new_one_keep_the_same_recent_alerts(kafka, name, monkeypatch):
    monkeypatch.setattr("app.dashboard.store.incidents.RECENT_RECORDS", 10)
    config = config_for(name, kafka)
    topics = Topics(config)
    await ensure_topics(config.kafka, [topics.alerts, topics.open_alerts, topics.actions])

    def match(n):
        fields = {"severity": "info", "message": "", "values": {}, "labels": {}, "delay_ms": 0}
        alert = Alert(id=str(n), rule="r", key="k", state="matched", time=n, since=n, **fields)
        return b"k", to_json(alert)

    async with reading(AlertsView, config) as old, reading(AlertsView, config) as new:
        for start in (0, 4, 8):
            produce(kafka, topics.alerts.name, [*map(match, range(start, start + 4)), (b"k", b"{")])
            await old.page(AlertListing(), now_ms())
        pages = [await alerts.page(AlertListing(), now_ms()) for alerts in (old, new)]
        minutes = [await alerts.activity(0) for alerts in (old, new)]
    assert (pages[0], minutes[0]) == (pages[1], minutes[1])
    assert minutes[0][-1].raised == {"info": 4}
    assert [alert["id"] for alert in pages[0].items] == ["11", "10", "9", "8"]


async def test_history_comes_newest_first_in_bounded_pages(kafka, name, topic, monkeypatch):
    monkeypatch.setattr(history, "STRETCH_BYTES", 20_000)
    produce(kafka, topic.name, [(b"a", b"%04d" % n * 250) for n in range(50)])
    scanner, pages, cursor = HistoryPages(config_for(name, kafka)), [], ""
    while cursor is not None:
        page = await scanner.page(
            topic, "a", TimeRange(cursor=cursor), now_ms(), lambda v: [int(v[:4])]
        )
        pages.append(page.items)
        cursor = page.next
    await scanner.close()
    assert [n for page in pages for n in page] == list(reversed(range(50)))
    assert max(map(len, pages)) <= 25


async def test_an_older_copy_says_so_and_never_hides_an_acknowledgement(
    kafka, kafka_link, name, topic, table, monkeypatch
):
    monkeypatch.setattr(mirror, "FRESH_S", 3600)
    monkeypatch.setattr(requests, "BRIEF_S", 0)
    monkeypatch.setattr(mirror, "FOLLOW_S", 3600)
    config = config_for(name, kafka)
    topics = Topics(config)
    await ensure_topics(config.kafka, [topics.alerts, topics.open_alerts, topics.actions])
    fields = {"severity": "info", "message": "", "values": {}, "labels": {}, "delay_ms": 0}
    alert = Alert(id="a", rule="r", key="k", state="firing", time=0, since=0, **fields)
    produce(kafka, topics.alerts.name, [(b"k", to_json(alert))])
    async with reading(AlertsView, config) as alerts:
        assert (await alerts.one("a", now_ms()))["ack"] is None
        await write_actions(config, [Ack(alert="a", by="ana", why="", time=now_ms())])
        with answering():
            assert (await alerts.page(AlertListing(), now_ms())).items[0]["ack"]["by"] == "ana"

    monkeypatch.setattr(mirror, "FOLLOW_S", 0.02)
    assert await asked(table) == ({}, 0)
    kafka_link.cut()
    assert (await asked(table))[1] > 0
