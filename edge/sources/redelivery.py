"""Recognises the messages that an MQTT broker sends again because our PUBACK never reached it.

A message's mark is its packet id and a checksum, and is stored in the same commit as the message.
One that comes with the DUP flag and a stored mark is a repeat. Packet ids are reused, so a mark is
forgotten as soon as the broker is known to have its PUBACK: when a later ping is answered.
"""

from array import array
from collections import Counter
from collections.abc import Iterable, Mapping
from zlib import crc32

from msgspec import msgpack

_PREFIX = "unconfirmed/"


def mark_of(packet_id: int, topic: str, payload: bytes) -> int:
    return crc32(payload, crc32(topic.encode())) << 16 | packet_id


class Redeliveries:
    """For one connection. Marks are stored in groups, each under a key among the cursors."""

    def __init__(self, cursors: Mapping[str, bytes]) -> None:
        self.has_seen_new = False  # A broker repeats first, so there is then no more to repeat.
        self._inherited = [key for key in cursors if key.startswith(_PREFIX)]
        self._last_key = max((int(key.removeprefix(_PREFIX)) for key in self._inherited), default=0)
        self._expected = Counter(
            mark for key in self._inherited for mark in msgpack.decode(cursors[key])
        )
        self._fresh: list[int] = []
        # Some brokers repeat within a connection too. Arrays, as others send a whole queue at once.
        self._first_tries: dict[str, array[int]] = {}
        self._fresh_first_tries = array("Q")

    def is_repeat(self, mark: int, dup: bool) -> bool:
        if not dup:
            self.has_seen_new = True
            self._fresh_first_tries.append(mark)
        elif self._expected[mark]:
            self._expected[mark] -= 1
            return True
        elif any(mark in each for each in (self._fresh_first_tries, *self._first_tries.values())):
            return True
        self._fresh.append(mark)
        return False

    def remember(self) -> dict[str, bytes]:
        """The cursor to store with the new messages since the last call."""
        if not self._fresh:
            return {}
        self._last_key += 1
        key = f"{_PREFIX}{self._last_key}"
        if self._fresh_first_tries:
            self._first_tries[key], self._fresh_first_tries = self._fresh_first_tries, array("Q")
        marks, self._fresh = self._fresh, []
        return {key: msgpack.encode(marks)}

    def take_inherited(self) -> list[str]:
        """The keys from earlier connections, for when the broker has ended its repeats."""
        keys, self._inherited = self._inherited, []
        return keys

    def confirm(self, keys: Iterable[str]) -> dict[str, None]:
        """The cursors to delete, now that the broker has the PUBACKs for these groups."""
        forgotten = dict.fromkeys(keys)
        for key in forgotten:
            self._first_tries.pop(key, None)
        return forgotten
