"""Recognises the messages that an MQTT broker sends again because our PUBACK never reached it.

A message's mark is its packet id and a checksum, and is stored in the same commit as the message.
One that comes with the DUP flag and a stored mark is a repeat. But packet ids are reused, and a
device may say the same thing for ever, so three rules keep a new message from passing for one:

- A mark is forgotten once the broker is known to have its PUBACK: when a later ping is answered.
- A topic keeps its order, so its repeats have ended at its first message that is not one.
- Only the newest marks count, which are fewer than there are packet ids.
"""

from array import array
from collections import deque
from collections.abc import Iterable, Mapping
from zlib import crc32

from msgspec import msgpack

_PREFIX = "unconfirmed/"
_NEWEST_MARKS = 60_000


class Redeliveries:
    """Tells which messages of one MQTT connection are in the spool already.

    Marks are stored in groups, each under a key among the cursors.
    """

    def __init__(self, cursors: Mapping[str, bytes]) -> None:
        self.has_seen_new = False
        numbers = sorted(int(key[len(_PREFIX) :]) for key in cursors if key.startswith(_PREFIX))
        self._inherited = [f"{_PREFIX}{number}" for number in numbers]
        self._last_key = max(numbers, default=0)
        marks = (mark for key in self._inherited for mark in msgpack.decode(cursors[key]))
        self._expected: set[int] = set(deque(marks, _NEWEST_MARKS))
        self._expected_topics = {mark >> 48 for mark in self._expected}
        self._fresh: list[int] = []
        # Some brokers repeat within a connection too. Arrays, as others send a whole queue at once.
        self._first_tries: dict[str, array[int]] = {}
        self._fresh_first_tries = array("Q")

    def is_repeat(self, packet_id: int, topic: str, payload: bytes, dup: bool) -> bool:
        of_topic = crc32(topic.encode())
        mark = (of_topic & 0xFFFF) << 48 | crc32(payload, of_topic) << 16 | packet_id
        if not dup:
            self._fresh_first_tries.append(mark)
        elif mark in self._expected and mark >> 48 in self._expected_topics:
            self._expected.remove(mark)
            return True
        elif any(mark in each for each in (self._fresh_first_tries, *self._first_tries.values())):
            return True
        self.has_seen_new = True
        self._expected_topics.discard(mark >> 48)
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


class RetainedFlag:
    """Tells a replay of a retained message from a queued message that has the same flag.

    The flag should mark only what a broker replays for a new subscription, but amqtt sets it on a
    session's whole queue. We ping, then subscribe. A flagged message that comes before the ping's
    answer is no answer to the subscription, so the broker is one that flags its queue, and all that
    it sends before the SUBACK is from that queue. The exception is a proper broker that resumes an
    interrupted replay, and that starts with the DUP flag.
    """

    def __init__(self, v5: bool) -> None:
        self._flags_its_queue: bool | None = False if v5 else None  # None until it is known.

    def is_replay(self, qos: int, dup: bool) -> bool:
        if qos and self._flags_its_queue is None:
            self._flags_its_queue = not dup
        return not (qos and self._flags_its_queue)

    def on_pong(self) -> None:
        self._flags_its_queue = bool(self._flags_its_queue)

    def on_suback(self) -> None:
        self._flags_its_queue = False
