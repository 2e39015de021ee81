"""One task's share of a sink's folder. Files appear whole, and each record in exactly one.

    write     records go to a nameless spool file, which dies with the process
    stage     the spool becomes finished files in .headwater/LOG-GENERATION-N/, synced
              (the caller now commits that name to Kafka, together with its offsets)
    publish   they are moved into place

A crash before the commit leaves a staged folder that nobody names: the next owner deletes it, and
reads the records again. After a crash past the commit, the next owner publishes. A worker that
has lost its partition cannot commit, and deletes only what generations before its own have left.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import IO

from agents.sinks.events import Events
from agents.sinks.files.layout import ChunkFormat
from agents.sinks.files.naming import STAGING, UNFINISHED, joined, safe_name
from agents.sinks.files.replacing import SharedFolder
from agents.sinks.files.stores import store_of
from agents.sinks.interface import Event, Sink, Unsendable
from agents.sinks.replaced import NO_TIMES, Owner, Replacement, times_of
from clients.threads import in_own_thread, start_thread
from models.columns import Column
from models.config.sinks import FilesSink
from models.readings import Reading
from models.table_values import UnfitValue

_MOST_CHUNKS = 50_000  # Bounds the spool's index, which is all that is held in memory.
_MOST_FILES = 1_000


class Folder(Sink):
    """One task's writer for a `files` sink: it spools records, then stages and publishes files."""

    batch_size = 5_000
    takes_columns = True
    restarts_on_timeout = True

    def __init__(
        self,
        sink: FilesSink,
        owner: Owner,
        layout: ChunkFormat,
        folder_of: Callable[[Column], Column],
        name_each: Callable[[Reading], str] | None = None,
    ) -> None:
        """With `name_each`, every record has a file of its own."""
        self._store = store_of(sink)
        self._shared = SharedFolder(self._store, owner)
        self.tidy_every_s = self._store.tidy_every_s
        self.partition: int | None = None  # Its task's. With none, it passes over no event.
        # Those that it knew when the spool began, and the times that the spool has held since.
        self._replacements: list[Replacement] | None = None
        self._times = NO_TIMES
        self._max_size = sink.max_size
        self.max_age_s = 0 if name_each else sink.max_age / 1000
        self._layout = layout
        self._name_each = name_each
        self._folder_of = folder_of
        self._spool: IO[bytes] | None = None
        self._size = 0
        self._chunk_count = 0
        # The offset and length of each chunk, by folder and, for a file of its own, by name.
        self._chunks: dict[tuple[str, str], list[tuple[int, int]]] = {}

    @property
    def is_full(self) -> bool:
        return (
            self._size >= self._max_size
            or self._chunk_count >= _MOST_CHUNKS
            or len(self._chunks) >= _MOST_FILES
        )

    async def write(self, events: Sequence[Event]) -> None:
        await in_own_thread(self._append, events)

    async def stage(self, name: str) -> None:
        await in_own_thread(self._stage, name)

    async def is_outdated(self) -> bool:
        """Whether `replay --replace` may have written some of what was just staged."""
        return await in_own_thread(self._is_outdated)

    async def tidy(self) -> None:
        await in_own_thread(self._shared.tidy)

    async def publish(self, name: str) -> None:
        await in_own_thread(self._publish, name)

    async def discard(self, is_abandoned: Callable[[str], bool]) -> None:
        await in_own_thread(self._discard, is_abandoned)

    def forget(self) -> None:
        """Drop the spool, and all that it holds."""
        if self._spool:
            start_thread(self._spool.close)
        self._spool, self._size, self._chunk_count, self._chunks = None, 0, 0, {}

    def _append(self, events: Sequence[Event]) -> None:
        groups = self._by_file(self._owed(Events.of(events)))
        try:
            chunks = {target: self._layout.encode(group) for target, group in groups.items()}
        except UnfitValue as error:
            raise Unsendable(str(error)) from None
        self._spool_at_end(chunks.values())
        # Only now is the write counted, so one that failed halfway is overwritten by its retry.
        for target, chunk in chunks.items():
            self._chunks.setdefault(target, []).append((self._size, len(chunk)))
            self._size += len(chunk)
        self._chunk_count += len(chunks)

    def _owed(self, events: Events) -> Events:
        if self.partition is None:
            return events
        if self._replacements is None:
            self._replacements = self._shared.replacements()
        # Those passed over count too, since a newer replacement may not have written them.
        self._times = times_of(events, self._times)
        return self._shared.still_owed(events, self.partition, self._replacements)

    def _by_file(self, events: Events) -> dict[tuple[str, str], Events]:
        if not (name_each := self._name_each):
            by_folder = events.grouped(lambda block: self._folder_of(block.times))
            return {(folder, ""): group for folder, group in by_folder.items()}
        groups: dict[tuple[str, str], Events] = {}
        folders = self._folder_of([event.time for event in events])
        for at, (folder, event) in enumerate(zip(folders, events, strict=True)):
            target = folder, safe_name(event.id) + name_each(event.reading)
            groups[target] = groups.get(target, Events()) + events[at : at + 1]
        return groups

    def _spool_at_end(self, chunks: Iterable[bytes]) -> None:
        if self._spool is None:
            self._spool = self._store.spool()
        self._spool.seek(self._size)
        rest = memoryview(b"".join(chunks))
        while rest:
            rest = rest[self._spool.write(rest) :]

    def _stage(self, name: str) -> None:
        files = {}
        for (folder, own_name), places in self._chunks.items():
            file_name = own_name or f"part-{name}{self._layout.suffix}"
            files[joined(STAGING, name, folder, file_name + UNFINISHED)] = places

        def write(staged: str) -> None:
            with self._store.writing(staged) as file:
                self._layout.join(file, self._read(files[staged]))

        self._store.each(write, files)
        self._store.sync(files)
        self.forget()

    def _read(self, places: Iterable[tuple[int, int]]) -> Iterator[bytes]:
        spool = self._spool
        assert spool is not None
        for offset, length in places:
            yield os.pread(spool.fileno(), length, offset)

    def _publish(self, name: str) -> None:
        with self._shared.held():
            self._store.publish(joined(STAGING, name))

    def _is_outdated(self) -> bool:
        with self._shared.held():
            now = self._shared.replacements()
        known, self._replacements = self._replacements or [], None
        first, last = self._times
        self._times = NO_TIMES
        return any(each.stretch.reaches(first, last) for each in now if each not in known)

    def _discard(self, is_abandoned: Callable[[str], bool]) -> None:
        for name in filter(is_abandoned, self._store.children(STAGING)[1]):
            with suppress(OSError):  # Its worker may still be writing there.
                self._store.remove_folder(joined(STAGING, name))
