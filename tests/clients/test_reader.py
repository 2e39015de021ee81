"""The reader of ranges, against a real broker."""

import asyncio

import pytest
from aiokafka import TopicPartition

from clients.kafka import KafkaUnavailable, connected, existing_topics, new_producer
from clients.kafka.reader import Expired, open_reader
from models.config.system import Kafka
from models.times import now_ms
from tests.support import eventually
from tests.support.topics import create_topic, produce


@pytest.fixture
def settings(kafka):
    return Kafka(servers=kafka)


@pytest.fixture
def tp(kafka, name):
    create_topic(kafka, name, 1)
    return TopicPartition(name, 0)


@pytest.fixture
async def reader(kafka_link):
    async with open_reader(Kafka(servers=kafka_link.address)) as opened:
        yield opened


async def values(chunks):
    return [[record.value for record in records] async for _, records in chunks]


async def write_batch(producer, tp, some):
    batch = producer.create_batch()
    for value in some:
        batch.append(timestamp=None, key=None, value=value)
    await (await producer.send_batch(batch, tp.topic, partition=tp.partition))


@pytest.mark.parametrize("compression", [None, "gzip"])
async def test_a_range_starts_and_ends_inside_batches(settings, tp, reader, compression):
    async with connected(new_producer(settings, compression_type=compression), settings) as writer:
        await write_batch(writer, tp, [b"0", b"1", b"2"])
        await write_batch(writer, tp, [b"3", b"4", b"5"])

    for start in range(7):
        for end in range(start, 7):
            wanted = [b"%d" % n for n in range(start, end)]
            chunks = await values(reader.read({tp: start}, {tp: end}, most_records=2))
            assert chunks == [wanted[n : n + 2] for n in range(0, len(wanted), 2)]


async def test_only_what_is_committed_is_read(settings, tp, reader):
    async with connected(new_producer(settings, transactional_id=tp.topic), settings) as writer:
        for value in (b"aborted", b"first", b"aborted", b"second", b"aborted"):
            await writer.begin_transaction()
            await write_batch(writer, tp, [value])
            await (writer.abort_transaction if value == b"aborted" else writer.commit_transaction)()
        await writer.begin_transaction()
        await write_batch(writer, tp, [b"open"])

        assert await reader.ends([tp]) == {tp: 10}
        assert await values(reader.read({tp: 0}, {tp: 10})) == [[b"first", b"second"]]
        waiting = asyncio.create_task(values(reader.read({tp: 10}, {tp: 11})))
        await writer.commit_transaction()
        assert await waiting == [[b"open"]]


async def test_partitions_take_turns_when_a_fetch_holds_one_batch(
    kafka, settings, name, reader, monkeypatch
):
    monkeypatch.setattr("clients.kafka.reader.PARTITION_BYTES", 1)
    create_topic(kafka, name, 3)
    partitions = await reader.partitions(name)
    async with connected(new_producer(settings), settings) as writer:
        for tp in partitions * 2:
            await write_batch(writer, tp, [b"%d" % tp.partition])

    chunks = reader.read(await reader.starts(partitions), await reader.ends(partitions))

    assert await values(chunks) == [[b"0"], [b"1"], [b"2"]] * 2


async def test_a_read_goes_on_after_an_outage(kafka, kafka_link, tp, reader, caplog):
    produce(kafka, tp.topic, [b"before"])
    chunks = reader.read({tp: 0})
    assert (await anext(chunks))[1][0].value == b"before"

    kafka_link.cut()
    waiting = asyncio.ensure_future(anext(chunks))
    produce(kafka, tp.topic, [b"after"])
    await eventually(lambda: caplog.text.count("Unable connect") > 3)
    kafka_link.mend()

    assert [record.value for record in (await waiting)[1]] == [b"after"]


async def test_a_range_that_never_comes_is_given_up(kafka_link, tp, reader, monkeypatch):
    monkeypatch.setattr("clients.kafka.reader.STALL_S", 0.2)
    kafka_link.cut()
    with pytest.raises(KafkaUnavailable, match=f"sent nothing of {tp.topic}"):
        await values(reader.read({tp: 0}, {tp: 1}))


async def test_an_offset_that_kafka_lacks_is_named(tp, reader):
    with pytest.raises(Expired, match=f"{tp.topic} no longer has offset 5 of partition 0"):
        await values(reader.read({tp: 5}))


async def test_offsets_are_found_by_time(settings, tp, reader):
    assert await reader.first_times([tp]) == {}
    now = now_ms()
    async with connected(new_producer(settings), settings) as writer:
        for time in (now, now + 10):
            await writer.send_and_wait(tp.topic, b"", timestamp_ms=time)

    found = [(await reader.at_time([tp], time))[tp] for time in (-1, now, now + 1, now + 11)]

    assert found == [0, 0, 1, 2]
    assert await reader.first_times([tp]) == {tp: now}


async def test_a_missing_topic_is_empty_and_is_not_created(settings, name, reader):
    assert await reader.table(name) == {}
    assert name not in await existing_topics(settings)
