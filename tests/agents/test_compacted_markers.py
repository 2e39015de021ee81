"""Kafka's cleaner leaves an old transaction's marker as a batch with no records."""

from aiokafka import TopicPartition
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

import clients.kafka  # noqa: F401

CONTROL = 0x20
ATTRIBUTES_LOW_BYTE = 22


def batch(offset, value=None):
    builder = DefaultRecordBatchBuilder(2, 0, True, 7, 0, 0, 1024)
    if value:
        builder.append(0, 0, b"key", value, [])
    content = bytearray(builder.build())
    content[:8] = offset.to_bytes(8)
    content[ATTRIBUTES_LOW_BYTE] |= 0 if value else CONTROL
    return bytes(content)


def test_a_reader_passes_over_an_empty_marker():
    fetched = MemoryRecords(batch(0, b"before") + batch(1) + batch(2, b"after"))

    records = PartitionRecords(
        TopicPartition("t", 0), fetched, [], 0, None, None, False, READ_COMMITTED
    )

    assert [record.value for record in records] == [b"before", b"after"]
