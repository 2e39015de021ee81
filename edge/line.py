"""A source's way into the spool, and the account of how long it has listened."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from clients.retries import Trouble
from clients.threads import in_own_thread
from edge import log
from edge.store import Deposit, Store
from models.raw import MAX_PAYLOAD_BYTES, Message, SourceBeat

T = TypeVar("T")

TICK_S = 0.25
STALL_S = 5.0
_PAUSE_MS = 1000  # A longer wait for a tick means that the process was not running.
_REFUSED_SAMPLE_BYTES = 1000
_REFUSAL_LOG_EVERY_MS = 60_000
_MESSAGE_OVERHEAD_BYTES = 64
_STALLED = "what it reads from is not answering; check its mount or its server"

Cursors = Mapping[str, bytes | None]  # None deletes a key.


class Line:
    def __init__(self, name: str, identity: str, store: Store) -> None:
        self.name = name
        self.identity = identity  # Stable, and unlike that of any other line in the fleet.
        # As last put, which is how the source finds its place again after a start.
        self.cursors = store.spool.cursors.pop(name, {})
        self.reporter = store.reporter
        self.edge = store.spool.edge_name
        self.spool_path = store.spool.path
        self.wanted: Callable[[Message], bool] | None = None
        self.max_bytes = min(MAX_PAYLOAD_BYTES, store.spool.max_size // 2)
        self.batch_bytes = min(64 * 2**10, store.commit_bytes)  # A good size for one `put`.
        self.messages = 0
        self.refused = 0
        self._store = store
        self._clock = store.clock
        self._trouble = Trouble(f"source {name}", "listening again", "starting")
        self._listened = 0
        self._ticked = self._clock.now()
        self._next_refusal_log = 0

    @property
    def problem(self) -> str | None:
        return self._trouble.problem or self._store.problem

    @property
    def is_down(self) -> bool:
        return self._trouble.problem is not None

    @property
    def has_room(self) -> bool:
        return self._store.has_room

    @property
    def spooled(self) -> int:
        """Its messages that have not reached Kafka, as of the last commit."""
        counts = self._store.spool.totals.get(self.name)
        return counts.spooled if counts else 0

    async def room(self) -> None:
        await self._store.room()

    def up(self) -> None:
        self.tick()
        self._trouble.clear()

    def down(self, problem: str) -> None:
        self.tick()
        self._trouble.set(problem)

    async def fetch(self, function: Callable[..., T], *arguments: Any) -> T:
        """A blocking call to a folder or a database. While it hangs, we are not listening."""
        if self.is_down:
            return await in_own_thread(function, *arguments)
        stalled = asyncio.get_running_loop().call_later(STALL_S, self.down, _STALLED)
        try:
            result = await in_own_thread(function, *arguments)
        finally:
            stalled.cancel()
        self.up()
        return result

    def stop(self) -> None:
        self.tick()
        self._trouble.problem = "the edge was stopped"

    def tick(self, now: int | None = None) -> int:
        """Bring the listening time up to now, and return now."""
        now = self._clock.now() if now is None else now
        if now - self._ticked <= _PAUSE_MS and not self.problem:
            self._listened += now - self._ticked
        self._ticked = now
        return now

    def beat(self, now: int) -> SourceBeat:
        self.tick(now)
        listened, self._listened = self._listened, 0
        return SourceBeat(listened, self.problem)

    def message(
        self,
        payload: bytes,
        topic: str | None = None,
        peer: str | None = None,
        attributes: dict[str, str] | None = None,
    ) -> Message:
        """It is stamped when it is put. One that is too large becomes a refusal."""
        if len(payload) > self.max_bytes:
            return self.refusal(self.too_large(len(payload)), payload, topic, peer)
        if attributes and not all(map(str.isascii, (*attributes, *attributes.values()))):
            attributes = {_encodable(name): _encodable(text) for name, text in attributes.items()}
        return Message(self.name, 0, 0, payload, topic and _encodable(topic), peer, attributes)

    def too_large(self, size: int | None = None, max_size: int = MAX_PAYLOAD_BYTES) -> str:
        limit = min(max_size, self.max_bytes)
        remedy = "send it in smaller pieces"
        if limit < MAX_PAYLOAD_BYTES:
            setting = f"sources.{self.name}" if limit == max_size else "edge.spool"
            remedy += f", or raise {setting}.max_size"
        message = "a message" if size is None else f"a message of {size:,} bytes"
        return f"{message} is over the limit of {limit:,} bytes; {remedy}"

    def refusal(
        self, reason: str, start: bytes, topic: str | None = None, peer: str | None = None
    ) -> Message:
        """Stands for a message whose sender cannot be told, and becomes a dead letter."""
        self.note_refusal(reason, peer or topic)
        sample = start[:_REFUSED_SAMPLE_BYTES]
        return Message(self.name, 0, 0, sample, topic and _encodable(topic), peer, refused=reason)

    def note_refusal(self, reason: str, sender: str | None) -> None:
        self.refused += 1
        if (now := self._clock.now()) >= self._next_refusal_log:
            self._next_refusal_log = now + _REFUSAL_LOG_EVERY_MS
            log.warning("source %s: refused from %r: %s", self.name, sender, reason)

    def put(
        self,
        messages: Sequence[Message],
        cursors: Cursors | None = None,
        stored: Callable[[], object] | None = None,
        refused: Callable[[], object] | None = None,
    ) -> None:
        """The messages and cursors reach the disk together, and then `stored` is called."""
        now, listened = self.tick(), self._listened
        for message in messages:
            message.received, message.listened = now, listened
        kept = [m for m in messages if m.refused or self.wanted(m)] if self.wanted else messages
        size = _MESSAGE_OVERHEAD_BYTES + sum(map(stored_size, kept))
        for key, value in (cursors or {}).items():
            if value is None:
                self.cursors.pop(key, None)
            else:
                self.cursors[key] = value
                size += len(key) + len(value)
        self.messages += len(messages)
        filtered = len(messages) - len(kept)
        self._store.put(Deposit(self.name, kept, size, filtered, cursors, stored, refused))

    async def store(self, messages: Sequence[Message], cursors: Cursors | None = None) -> None:
        """Put, and wait for the sync, however long the disk stays full."""
        done = asyncio.Event()
        self.put(messages, cursors, done.set)
        await done.wait()

    async def try_to_store(self, message: Message) -> bool:
        """False means that it was not stored, and will not be."""
        outcome: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.put(
            [message],
            stored=lambda: outcome.set_result(True),
            refused=lambda: outcome.set_result(False),
        )
        return await asyncio.shield(outcome)


def _encodable(text: str) -> str:
    """Python keeps the stray bytes of a file name or a header as surrogates, which UTF-8 lacks."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def stored_size(message: Message) -> int:
    size = _MESSAGE_OVERHEAD_BYTES + len(message.payload) + len(message.topic or "")
    if message.attributes:
        size += sum(len(name) + len(value) for name, value in message.attributes.items())
    return size
