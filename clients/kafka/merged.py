"""Reads several partitions as one, in the order of writing and in bounded memory."""

import heapq
from collections.abc import AsyncGenerator

from aiokafka import TopicPartition

from clients.kafka.reader import Offsets, Reader
from models.kafka_record import KafkaRecord

# The records of a partition's fetched chunk, from a start up to an end, that come next in order.
Stretch = tuple[TopicPartition, list[KafkaRecord], int, int]


async def in_order_of_writing(
    reader: Reader, starts: Offsets, ends: Offsets
) -> AsyncGenerator[list[Stretch]]:
    """Each partition is read by itself, so that none is fetched far ahead of the others.

    Each list ends with the end of a chunk.
    """
    reads = {tp: reader.read({tp: start}, ends) for tp, start in starts.items()}
    heap: list[tuple[int, TopicPartition, int, list[KafkaRecord]]] = []

    async def read_on(tp: TopicPartition) -> None:
        if found := await anext(reads[tp], None):
            _, chunk = found
            heapq.heappush(heap, (chunk[0].timestamp, tp, 0, chunk))

    for tp in reads:
        await read_on(tp)
    while heap:
        merged: list[Stretch] = []
        _, tp, start, chunk = heapq.heappop(heap)
        while heap:
            until = heap[0][0]
            for end in range(start + 1, len(chunk)):
                if (written := chunk[end].timestamp) > until:
                    break
            else:
                break
            merged.append((tp, chunk, start, end))
            _, tp, start, chunk = heapq.heapreplace(heap, (written, tp, end, chunk))
        yield [*merged, (tp, chunk, start, len(chunk))]
        await read_on(tp)
