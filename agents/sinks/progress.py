"""What a sink's task has done since its last commit, and the bookmark that commits with it."""

import secrets
from collections.abc import Mapping, Sequence

from msgspec import Struct

from agents.publish import send_dead
from agents.runtime.task import Batch, Task
from agents.sinks.events import Events
from agents.sinks.interface import Event, Position
from agents.sinks.letters import is_about_sink, letter_problem
from agents.sinks.starting import SinkStart
from models.outputs import Dead
from models.redriven import REDRIVEN_TABLE, RedrivenIds
from models.shares import Changes
from models.topics import Topics
from models.versioned import Codec

PROGRESS_TABLE, BOOKMARK_KEY = "progress", b"bookmark"


class Bookmark(Struct):
    """A sink task's stored position, finer than its offsets, with the files it has staged."""

    # Drawn once and kept in Kafka, so it is gone when Kafka's offsets start again from 0.
    log: str
    # By topic: the offset, index and stamp of the last event done. A record holds many events.
    done: dict[str, tuple[int, int, int]] = {}
    remade: dict[str, int] = {}  # By topic: how often it alone was deleted and made anew.
    generation: int = 0  # How many times a `files` task has started.
    # By generation, the last files that it committed. Older ones are kept for a worker that
    # crashed before publishing them, to a folder that the others could not see.
    staged: dict[int, str] = {}
    # By topic: the table of a `sql` sink, and the position that it is known to have reached.
    stored: dict[str, tuple[str, Position]] = {}

    def log_of(self, topic: str) -> str:
        return f"{self.log}.{self.remade[topic]}" if topic in self.remade else self.log


BOOKMARK: Codec[Bookmark] = Codec("sink bookmark", Bookmark)


class SinkProgress:
    """Gathers what a sink's task has written or refused, for its next Kafka commit."""

    def __init__(self, task: Task, sink: str, topics: Topics, start: SinkStart) -> None:
        self.task = task
        self.start = start
        self.bookmark = Bookmark(secrets.token_hex(6))
        self.dead_bytes = 0
        self.redriven = task.share(REDRIVEN_TABLE, lambda _: RedrivenIds())
        self._sink = sink
        self._topics = topics
        self._is_stored = False
        self._changed = False
        self._written = 0
        self._dead: list[Dead] = []
        self._last: dict[str, Event] = {}
        self._held: set[str] = set()
        self._letters_done: list[str] = []

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        if stored := pieces.get(BOOKMARK_KEY):
            self.bookmark, self._is_stored = BOOKMARK.decode(stored), True

    def changes(self) -> Changes:
        changed, self._changed = self._changed, False
        return [(BOOKMARK_KEY, BOOKMARK.encode(self.bookmark))] if changed else []

    async def log(self, batch: Batch) -> str:
        """A name within which the batch's offsets are unique. Kafka has it before any sink does."""
        bookmark = self.bookmark
        if self._was_remade(batch):
            del bookmark.done[batch.topic]
            bookmark.stored.pop(batch.topic, None)
            bookmark.remade[batch.topic] = bookmark.remade.get(batch.topic, 0) + 1
            self._is_stored = False
        if (batch.records or self.start.is_telling(batch.topic)) and not self._is_stored:
            await self.commit_bookmark()
        return bookmark.log_of(batch.topic)

    def undone(self, events: Events) -> Events:
        done = self.bookmark.done.get(events[0].topic) if events else None
        return events.after(done[:2]) if done else events

    def note(self, run: Sequence[Event], dead: Dead | None) -> None:
        """The run, which follows the last, was stored or refused."""
        last = run[-1]
        self._last[last.topic] = last
        if last.letter:
            self._letters_done += [event.letter.id for event in run if event.letter]
        self.count(run, dead)

    def note_stored(self, topic: str, table: str, position: Position) -> None:
        if self.bookmark.stored.get(topic) != (table, position):
            self.bookmark.stored[topic], self._changed = (table, position), True

    def count(self, run: Sequence[Event], dead: Dead | None) -> None:
        if not dead:
            self._written += len(run)
            return
        self.add_letter(dead)
        if not is_about_sink(run[0], self._sink):  # Or the alert would keep itself open.
            self.task.reporter.note(letter_problem(self._sink, dead, run[0].key))

    def add_letter(self, dead: Dead) -> None:
        self._dead.append(dead)
        self.dead_bytes += len(dead.payload)

    def wait_at(self, topic: str, offset: int | None) -> None:
        """Commit this offset for the topic, through any `release`, until told None."""
        self.task.resume_from(topic, self.task.partition, offset)

    def hold(self, event: Event) -> None:
        """Keep its topic's offset from passing it, until `release`."""
        if event.topic not in self._held:
            self._held.add(event.topic)
            self.task.resume_from(event.topic, self.task.partition, event.offset)

    def release(self) -> None:
        """All that was noted joins the task's next commit."""
        for dead in self._dead:
            send_dead(self.task, self._topics, dead)
        if self._written:
            self.task.count(f"written/{self._sink}", self._written)
        for topic, event in self._last.items():
            # A refill goes over old ground.
            if event.position > self.bookmark.done.get(topic, (-1, -1, 0))[:2]:
                self.bookmark.done[topic] = event.offset, event.index, event.written
                self._changed = True
        while self._letters_done:
            self.redriven.finish(self._letters_done.pop())
        for topic in self._held:
            self.task.resume_from(topic, self.task.partition, None)
        self._written, self._dead, self.dead_bytes, self._last, self._held = 0, [], 0, {}, set()

    async def commit(self, in_hand: Batch | None) -> None:
        """Release and commit now. Raises if another worker has taken the task."""
        last = self._last.get(in_hand.topic) if in_hand else None
        self.release()
        if last:
            self.hold(last)
        await self.commit_bookmark()
        self.release()

    async def commit_bookmark(self) -> None:
        self._changed = True
        await self.task.commit()
        self._is_stored = True

    def _was_remade(self, batch: Batch) -> bool:
        if not batch.records or not (done := self.bookmark.done.get(batch.topic)):
            return False
        first, (offset, index, written) = batch.records[0], done
        if index < 0:  # An open incident, which was told before that offset.
            return first.offset < offset
        return first.offset < offset or (first.offset == offset and first.timestamp != written)
