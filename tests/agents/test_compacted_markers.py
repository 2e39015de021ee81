"""Kafka's cleaner leaves an old transaction's marker as a batch with no records."""

import pytest
from aiokafka import TopicPartition
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import calc_crc32c

from clients.kafka.records import committed_in

CONTROL = 0x20
CHECKSUM = slice(17, 21)
ATTRIBUTES_LOW_BYTE = 22
PRODUCER = 7


def batch(offset, value=None):
    builder = DefaultRecordBatchBuilder(2, 0, True, PRODUCER, 0, 0, 1024)
    if value:
        builder.append(0, 0, b"key", value, [])
    content = bytearray(builder.build())
    content[:8] = offset.to_bytes(8)
    content[ATTRIBUTES_LOW_BYTE] |= 0 if value else CONTROL
    content[CHECKSUM] = calc_crc32c(bytes(content[CHECKSUM.stop :])).to_bytes(4)
    return bytes(content)


@pytest.mark.parametrize(
    ("aborted", "shown"), [([], [b"before", b"after"]), ([(PRODUCER, 1)], [b"before"])]
)
def test_a_reader_passes_over_an_empty_marker(aborted, shown):
    sent = MemoryRecords(batch(0, b"before") + batch(1) + batch(2, b"after"))

    fetched = committed_in(TopicPartition("t", 0), sent, aborted, 0, 3)

    assert [record.value for record in fetched.unpack()] == shown
