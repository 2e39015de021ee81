import asyncio

import pytest

from app.views import history, mirror
from app.views.age import age_so_far, collecting_ages
from app.views.alerts import AlertListing, Alerts
from app.views.history import History, Span
from app.views.mirror import NotReady, Table, reading
from clients.actions import write_actions
from clients.kafka import connected, ensure_topics, new_producer
from models.actions import Ack
from models.config import Config
from models.outputs import Alert, to_json
from models.times import now_ms
from models.topics import Topics
from tests.support import eventually
from tests.support.topics import produce

PATIENCE_S = 60


def config_for(name, servers):
    return Config.model_validate({"name": name, "kafka": {"servers": servers, "partitions": 2}})


@pytest.fixture
async def topic(kafka, name):
    config = config_for(name, kafka)
    await ensure_topics(config.kafka, [Topics(config).devices])
    return Topics(config).devices


@pytest.fixture
async def table(kafka_link, name, topic):
    made = Table(config_for(name, kafka_link.address).kafka, topic)
    yield made
    await made.close()


@pytest.mark.parametrize("bulk_above", [1, 5_000])
async def test_it_shows_what_was_committed_before_the_call_and_nothing_else(
    kafka, name, topic, table, monkeypatch, bulk_above
):
    monkeypatch.setattr(mirror, "RECORDS_AT_ONCE", bulk_above)
    settings = config_for(name, kafka).kafka
    async with connected(new_producer(settings, transactional_id=name), settings) as producer:
        async with producer.transaction():
            await producer.send(topic.name, b"1", b"kept")
            await producer.send(topic.name, b"1", b"deleted")
            await producer.send(topic.name, None, b"deleted")
        await producer.begin_transaction()
        await producer.send_and_wait(topic.name, b"2", b"kept")
        await table.refresh(PATIENCE_S, exact=True)
        assert table.values == {b"kept": b"1"}
        await producer.abort_transaction()
    produce(kafka, topic.name, [(b"new", b"3")])
    await table.refresh(PATIENCE_S, exact=True)
    assert table.values == {b"kept": b"1", b"new": b"3"}


async def test_it_costs_nothing_before_a_request_or_long_after(
    kafka, kafka_link, topic, table, monkeypatch
):
    monkeypatch.setattr(mirror, "IDLE_S", 0.2)
    produce(kafka, topic.name, [(b"a", b"1")])
    assert kafka_link.bytes_up == 0
    for _ in range(2):
        await table.refresh(PATIENCE_S)
        assert table.values == {b"a": b"1"}
        await eventually(lambda: not table.running)
        assert table.values == {}


async def test_in_an_outage_it_says_so_and_then_recovers(
    kafka, kafka_link, topic, table, monkeypatch
):
    monkeypatch.setattr(mirror, "FRESH_S", 0)
    await table.refresh(PATIENCE_S)
    kafka_link.cut()
    produce(kafka, topic.name, [(b"a", b"1")])
    with pytest.raises(NotReady, match=topic.name):
        await table.refresh(0.5)
    kafka_link.mend()
    async with asyncio.timeout(PATIENCE_S):
        while await asyncio.gather(table.refresh(), return_exceptions=True) != [None]:
            await asyncio.sleep(0.1)
    assert table.values == {b"a": b"1"}


async def test_a_missing_topic_is_named(kafka, name):
    with pytest.raises(NotReady, match=rf"{name}\..*no such topic"):
        async with reading(Alerts, config_for(name, kafka)) as alerts:
            await alerts.page(AlertListing(), now_ms())


async def test_an_old_mirror_and_a_new_one_keep_the_same_recent_alerts(kafka, name, monkeypatch):
    monkeypatch.setattr("app.views.alerts.RECENT_RECORDS", 10)
    monkeypatch.setattr(mirror, "FRESH_S", 0)
    config = config_for(name, kafka)
    topics = Topics(config)
    await ensure_topics(config.kafka, [topics.alerts, topics.open_alerts, topics.actions])

    def match(n):
        fields = {"severity": "info", "message": "", "values": {}, "labels": {}, "delay_ms": 0}
        alert = Alert(id=str(n), rule="r", key="k", state="matched", time=n, since=n, **fields)
        return b"k", to_json(alert)

    async with reading(Alerts, config) as old, reading(Alerts, config) as new:
        for start in (0, 4, 8):
            produce(kafka, topics.alerts.name, [*map(match, range(start, start + 4)), (b"k", b"{")])
            await old.page(AlertListing(), now_ms())
        pages = [await alerts.page(AlertListing(), now_ms()) for alerts in (old, new)]
    assert pages[0] == pages[1]
    assert [alert["id"] for alert in pages[0].items] == ["11", "10", "9", "8"]


async def test_history_comes_newest_first_in_bounded_pages(kafka, name, topic, monkeypatch):
    monkeypatch.setattr(history, "STRETCH_BYTES", 20_000)
    monkeypatch.setattr(history, "_RECORDS_AT_ONCE", 5)
    produce(kafka, topic.name, [(b"a", b"%04d" % n * 250) for n in range(50)])
    scanner, pages, cursor = History(config_for(name, kafka).kafka), [], ""
    while cursor is not None:
        page = await scanner.page(topic, "a", Span(cursor=cursor), now_ms(), lambda v: [int(v[:4])])
        pages.append(page.items)
        cursor = page.next
    assert [n for page in pages for n in page] == list(reversed(range(50)))
    assert max(map(len, pages)) <= 25


async def test_an_older_copy_says_so_and_never_hides_an_acknowledgement(
    kafka, kafka_link, name, topic, table, monkeypatch
):
    monkeypatch.setattr(mirror, "FRESH_S", 3600)
    monkeypatch.setattr(mirror, "BRIEF_S", 0)
    config = config_for(name, kafka)
    topics = Topics(config)
    await ensure_topics(config.kafka, [topics.alerts, topics.open_alerts, topics.actions])
    fields = {"severity": "info", "message": "", "values": {}, "labels": {}, "delay_ms": 0}
    alert = Alert(id="a", rule="r", key="k", state="firing", time=0, since=0, **fields)
    produce(kafka, topics.alerts.name, [(b"k", to_json(alert))])
    async with reading(Alerts, config) as alerts:
        assert (await alerts.one("a", now_ms()))["ack"] is None
        await write_actions(config, [Ack(alert="a", by="ana", why="", time=now_ms())])
        assert (await alerts.page(AlertListing(), now_ms())).items[0]["ack"]["by"] == "ana"

    with collecting_ages():
        await table.refresh(PATIENCE_S)
        assert age_so_far() == 0
        kafka_link.cut()
        await table.refresh(PATIENCE_S)
        assert age_so_far() > 0
