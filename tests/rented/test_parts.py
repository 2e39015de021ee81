"""Records in parts, in topics that the broker compresses and in copies that others make."""

import random

import pytest
from aiokafka import TopicPartition
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

from clients.kafka import connected, ensure_topics, new_producer
from clients.kafka.reader import open_reader
from clients.kafka.records import committed_in
from models.config.system import Kafka
from models.outputs import Dead, to_json
from models.topics import MIN_RECORD_BYTES, RECORD_LIMIT, Topic
from tests.support.topics import read_topic

CAPPED = {RECORD_LIMIT: str(MIN_RECORD_BYTES)}


@pytest.mark.parametrize("codec", ["NONE", "GZIP", "SNAPPY", "LZ4", "ZSTD"])
@pytest.mark.parametrize("producer_id", [-1, 7])
def test_an_ordinary_record_that_is_alone_in_its_batch_is_read(codec, producer_id):
    compression, value = getattr(DefaultRecordBatch, f"CODEC_{codec}"), b"warm" * 100
    batch = DefaultRecordBatchBuilder(2, compression, 0, producer_id, 0, 0, 2**20)
    batch.append(0, 1, b"fridge", value, [])

    sent = MemoryRecords(bytes(batch.build()))
    fetched = committed_in(TopicPartition("theirs", 0), sent, (), 0, 1)

    assert [(it.key, it.value) for it in fetched.records()] == [(b"fridge", value)]


async def values_in(settings, topic):
    async with open_reader(settings) as reader:
        [tp] = await reader.partitions(topic)
        chunks = reader.read({tp: 0}, await reader.ends([tp]))
        return [record.value async for _, chunk in chunks for record in chunk]


@pytest.mark.parametrize("is_idempotent", [False, True])
async def test_parts_are_joined_although_the_broker_compresses_them(kafka, name, is_idempotent):
    settings, topic = Kafka(servers=kafka), f"{name}.raw"
    await ensure_topics(settings, [Topic(topic, 1, CAPPED | {"compression.type": "gzip"})])
    values = [b"before", random.randbytes(2 * MIN_RECORD_BYTES), b"after"]

    producer = new_producer(settings, enable_idempotence=is_idempotent, compression_type="zstd")
    async with connected(producer, settings):
        for sent in [await producer.send(topic, value, b"edge", 0) for value in values]:
            await sent

    assert await values_in(settings, topic) == values


@pytest.mark.parametrize("is_public", [False, True])
async def test_a_copy_in_a_users_topic_is_an_ordinary_record(kafka, name, is_public):
    settings, ours, theirs = Kafka(servers=kafka), f"{name}.dead", f"{name}.their.copy"
    await ensure_topics(settings, [Topic(it, 1, CAPPED) for it in (ours, f"{name}.parts", theirs)])
    letter = Dead(source="s", reason="r", payload=random.randbytes(MIN_RECORD_BYTES), id="1")

    async with connected(new_producer(settings, [ours] * is_public), settings) as producer:
        await producer.send_and_wait(ours, to_json(letter), b"s", 0)
        copied = read_topic(kafka, ours, at_least=1)
        await producer.send_and_wait(theirs, b"first", None, 0)
        for it in copied:
            await producer.send_and_wait(theirs, it.value(), it.key(), 0, headers=it.headers())

    assert await values_in(settings, ours) == [to_json(letter)]
    assert await values_in(settings, theirs) == [b"first", *(it.value() for it in copied)]
