"""What a mirror keeps of its topics. Each record passes through here, so these loops are lean."""

from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from aiokafka import TopicPartition

from models.kafka_record import KafkaRecord
from models.topics import Topic

T = TypeVar("T")

NEVER = -1e9


class Copy(ABC):
    """The base of the in-memory states that a `Mirror` builds from its topics' records."""

    may_lack_topics = False  # True if a topic that is not there yet is as good as an empty one.

    def __init__(self, *topics: Topic) -> None:
        self.topics = topics
        self.as_of = NEVER  # It holds all that was committed by then, on the monotonic clock.

    @abstractmethod
    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        """Take the next records of one partition."""

    def first_wanted(self, tp: TopicPartition, end: int) -> int:
        """Records before this offset are of no use, and are not read."""
        return 0


class LatestValues(Copy):
    """The last value of each key, undecoded."""

    def __init__(self, *topics: Topic) -> None:
        super().__init__(*topics)
        self.values: dict[bytes, bytes] = {}

    def admit(self, key: bytes) -> bool:
        """Whether to keep a key that is new."""
        return True

    def deleted(self, key: bytes) -> None:
        """A key that was kept has gone."""

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        values = self.values
        for record in records:
            key, value = record.key or b"", record.value
            if value is None:
                if values.pop(key, None) is not None:
                    self.deleted(key)
            elif key in values or self.admit(key):
                values[key] = value


class LatestPieces(LatestValues):
    """The same for a stage's state, whose keys a repartition moves to other partitions.

    The deletion of a key in one partition may be read after its arrival in another.
    """

    def __init__(self, *topics: Topic) -> None:
        super().__init__(*topics)
        self._by_partition: defaultdict[int, dict[bytes, bytes]] = defaultdict(dict)

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        values, own = self.values, self._by_partition[tp.partition]
        for record in records:
            key, value = record.key or b"", record.value
            if value is not None:
                if key in values or self.admit(key):
                    values[key] = own[key] = value
            elif own.pop(key, None) is not None:
                if others := [it[key] for it in self._by_partition.values() if key in it]:
                    values[key] = others[0]
                else:
                    del values[key]
                    self.deleted(key)


class Tail(Generic[T]):
    """The last records of each partition. Their offsets alone say which, so all workers agree."""

    def __init__(
        self,
        topic: Topic,
        size: int,
        add: Callable[[int, KafkaRecord], T],
        drop: Callable[[T], None],
    ) -> None:
        """`add` keeps a partition's record, or raises ValueError. `drop` gets what it gave."""
        self._per_partition = max(1, size // topic.partitions)
        self._add, self._drop = add, drop
        self._offsets: defaultdict[int, deque[int]] = defaultdict(deque)
        self._added: defaultdict[int, deque[T]] = defaultdict(deque)

    def take(self, partition: int, records: Sequence[KafkaRecord]) -> None:
        offsets, added, add = self._offsets[partition], self._added[partition], self._add
        for record in records:
            try:
                added.append(add(partition, record))
            except (ValueError, RecursionError):
                continue  # These topics are public, so anything may have been written to them.
            offsets.append(record.offset)

    def trim(self, partition: int, end: int) -> int:
        """Returns the first offset that is still wanted."""
        offsets, added = self._offsets[partition], self._added[partition]
        first = end - self._per_partition
        while offsets and offsets[0] < first:
            offsets.popleft()
            self._drop(added.popleft())
        return first
