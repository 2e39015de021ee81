"""Which partition a key belongs in. Hashing it in Python would cost more than routing a reading."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import TypeVar

from clients.kafka import partition_of

T = TypeVar("T")

_MOST_KEYS = 2**18


class Placement(dict[str | bytes, int]):
    """A bounded cache from a key to its partition, for topics of one partition count."""

    def __init__(self, partitions: int) -> None:
        self._partitions = partitions

    def __missing__(self, key: str | bytes) -> int:
        if len(self) >= _MOST_KEYS:
            self.clear()
        hashed = key.encode() if isinstance(key, str) else key
        partition = self[key] = partition_of(hashed, self._partitions)
        return partition

    def split(self, keys: Iterable[str], items: list[T]) -> dict[int, list[T]]:
        """The items of each partition, in their order."""
        partitions = list(map(self.__getitem__, keys))
        if len(set(partitions)) == 1:
            return {partitions[0]: items}
        by_partition: defaultdict[int, list[T]] = defaultdict(list)
        for partition, item in zip(partitions, items, strict=True):
            by_partition[partition].append(item)
        return by_partition


@cache
def placement(partitions: int) -> Placement:
    return Placement(partitions)
