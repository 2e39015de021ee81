"""The messages that are kept of a broker's traffic, within bounds however busy that is."""

import base64
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from app.output.terminal import counted
from feeds.infer.broker import is_wanted
from feeds.infer.description import listed
from feeds.infer.notes import Note, unsure
from feeds.infer.records import is_retained
from feeds.messages import Message
from feeds.plans.matching import MAX_TOPIC_LENGTH
from models.readings import Meta
from models.times import format_time

MAX_MESSAGES = 20_000
MAX_BYTES = 32 * 2**20
MAX_TOPICS = 5_000
MAX_PAYLOAD = 2**20
_MAX_UNWANTED = 500  # Topics, of which only the names are kept.
_WHEN_HALF_FULL = 4  # Messages of each topic. The rest of the room is for slow and new ones.


class Sample:
    """Each topic's first messages, so that the gaps between them are true ones."""

    def __init__(self, asked: Sequence[str] = ("#",)) -> None:
        self.asked = asked
        self.messages: list[Message] = []
        self.heard = 0
        self.is_thinned = False
        self._counts: Counter[str] = Counter()
        self._unwanted: set[str] = set()
        self._bytes = 0
        self._passed_over: Counter[str] = Counter()

    @property
    def topics(self) -> int:
        return len(self._counts)

    def add(self, message: Message) -> None:
        payload, meta = message
        topic = meta.topic or ""
        self.heard += 1
        if topic in self._unwanted:
            return
        if len(payload) > MAX_PAYLOAD or len(topic) > MAX_TOPIC_LENGTH:
            self._passed_over["large"] += 1
        elif topic not in self._counts and self.topics == MAX_TOPICS:
            self._passed_over["new"] += 1
        elif topic not in self._counts and not is_wanted(topic, self.asked):
            if len(self._unwanted) < _MAX_UNWANTED:
                self._unwanted.add(topic)
                self.messages.append((b"", meta))  # A bridge's settings may hold its keys.
        elif self._has_room(topic):
            self._counts[topic] += 1
            self._bytes += len(payload)
            self.messages.append(message)
        elif topic not in self._counts:
            self._passed_over["new"] += 1
        else:
            self.is_thinned = True

    def _has_room(self, topic: str) -> bool:
        used = max(len(self.messages) / MAX_MESSAGES, self._bytes / MAX_BYTES)
        return used < 0.5 or (used < 1 and self._counts[topic] < _WHEN_HALF_FULL)

    def notes(self) -> Iterator[Note]:
        if large := self._passed_over["large"]:
            limit = f"{MAX_PAYLOAD >> 20} MiB"
            yield unsure("topics", f"Left out, as over {limit}: {counted(large, 'message')}.")
        if new := self._passed_over["new"]:
            yield unsure(
                "topics",
                f"The sample was full, so {counted(new, 'message')} of further topics went "
                "unseen. Choose a part of the broker with --topic.",
            )
        live = {meta.topic for _, meta in self.messages if not is_retained(meta)}
        if quiet := [topic for topic in self._counts if topic not in live]:
            text = "The broker only replayed what it had retained, which an edge does not read, of"
            yield Note("topics", f"{text} {listed(quiet, 2)}.")

    def capture(self) -> bytes:
        return b"".join(msgspec.json.encode(_line(*each)) + b"\n" for each in self.messages)


def _line(payload: bytes, meta: Meta) -> dict[str, object]:
    line = {
        "topic": meta.topic,
        **quoted(payload, "payload"),
        "received": format_time(meta.received),
    }
    return {**line, "attributes": meta.attributes} if meta.attributes else {**line}


def quoted(payload: bytes, name: str) -> dict[str, str]:
    """A message as a capture or a test holds it: text under `name`, or else base64."""
    try:
        return {name: payload.decode()}
    except UnicodeDecodeError:
        return {"payload_base64": base64.b64encode(payload).decode()}
