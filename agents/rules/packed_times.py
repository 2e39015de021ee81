"""A time for each of very many keys, in a tenth of the memory that a dict would take. Pure."""

import struct
from collections import defaultdict

_ENTRY = struct.Struct("8sq")  # A key's hash, and its time.
_BUCKETS = 256


class PackedTimes:
    """Times by key. A key is known by its hash in this process, so this is never stored."""

    def __init__(self) -> None:
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)

    def __bool__(self) -> bool:
        return bool(self._buckets)

    def add(self, key: str, time: int) -> None:
        """The key must not be here already."""
        bucket, digest = self._place(key)
        bucket += _ENTRY.pack(digest, time)

    def pop(self, key: str) -> int | None:
        bucket, digest = self._place(key)
        if (at := bucket.find(digest)) < 0:
            return None
        time: int = _ENTRY.unpack_from(bucket, at)[1]
        del bucket[at : at + _ENTRY.size]
        return time

    def forget(self, before: int) -> None:
        for bucket in self._buckets.values():
            kept = [entry for entry in _ENTRY.iter_unpack(bucket) if entry[1] >= before]
            bucket[:] = b"".join(_ENTRY.pack(*entry) for entry in kept)

    def _place(self, key: str) -> tuple[bytearray, bytes]:
        hashed = hash(key)
        return self._buckets[hashed % _BUCKETS], hashed.to_bytes(8, signed=True)
