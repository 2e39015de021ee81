"""Which partition a key belongs in. Hashing it in Python would cost more than routing a reading."""

from functools import cache

from clients.kafka import partition_of
from models.columns import Column, Rows, mapped, rows_by_value

_MOST_KEYS = 2**18


class Placement(dict[str | bytes, int]):
    """A bounded cache from a key to its partition, for topics of one partition count."""

    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self._last: tuple[Column, dict[int, Rows]] = (), {}

    def __missing__(self, key: str | bytes) -> int:
        if len(self) >= _MOST_KEYS:
            self.clear()
        hashed = key.encode() if isinstance(key, str) else key
        partition = self[key] = partition_of(hashed, self._partitions)
        return partition

    def rows(self, keys: Column) -> dict[int, Rows]:
        """The rows of each partition. A feed's topic and its packs ask for the same in turn."""
        if keys is not self._last[0]:
            self._last = keys, rows_by_value(mapped(self.__getitem__, keys))
        return self._last[1]


@cache
def placement(partitions: int) -> Placement:
    return Placement(partitions)
