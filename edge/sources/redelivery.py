"""Recognises the messages that an MQTT broker sends again because our PUBACK never reached it.

A message's mark is its packet id and a checksum, and is stored in the same commit as the message.
One that comes with the DUP flag and a stored mark is a repeat. Packet ids are reused, so a mark is
forgotten as soon as the broker is known to have its PUBACK: when a later ping is answered.
"""

from collections import Counter
from collections.abc import Mapping
from zlib import crc32

from msgspec import msgpack

_PREFIX = "unconfirmed/"


def mark_of(packet_id: int, topic: str, payload: bytes) -> int:
    return crc32(payload, crc32(topic.encode())) << 16 | packet_id


class Redeliveries:
    """For one connection. Its methods return the cursors to store."""

    def __init__(self, cursors: Mapping[str, bytes]) -> None:
        self._inherited = [key for key in cursors if key.startswith(_PREFIX)]
        self._next = 1 + max((int(k.removeprefix(_PREFIX)) for k in self._inherited), default=0)
        self._expected = Counter(
            mark for key in self._inherited for mark in msgpack.decode(cursors[key])
        )
        self._fresh: list[int] = []

    def is_repeat(self, mark: int, dup: bool) -> bool:
        if dup and self._expected[mark] > 0:
            self._expected[mark] -= 1
            return True
        self._fresh.append(mark)
        return False

    def remember(self) -> dict[str, bytes]:
        """The marks of the new messages since the last call. A repeat's is stored already."""
        if not self._fresh:
            return {}
        marks, self._fresh = self._fresh, []
        self._next += 1
        return {f"{_PREFIX}{self._next}": msgpack.encode(marks)}

    def forget_inherited(self) -> dict[str, None]:
        """Once the broker has nothing more to repeat from earlier connections."""
        keys, self._inherited = self._inherited, []
        self._expected.clear()
        return dict.fromkeys(keys)
