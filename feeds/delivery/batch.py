"""Offers messages to their sources' feeds, and accounts for each: taken, or a dead letter.

A format first reads, all at once, the messages of one record or a few. The others, such as files
and damaged messages, it reads one by one, in runs of records. Either way the records become blocks
for the pipeline.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import accumulate, chain, repeat
from typing import Any, NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from feeds.delivery.entrance import Entrance, Entrances
from feeds.delivery.in_order import InOrder
from feeds.delivery.letters import ONLY_FEED, File, Letters, MessageId
from feeds.fields.cells import Cells
from feeds.formats import BadRow, Found, Undecodable
from feeds.formats.tables import cells_of
from feeds.messages import Messages
from feeds.work.pipeline import Blocks
from feeds.work.steps import Failure, Pauses, StepOutput, why
from models.blocks import Block, envelope_columns
from models.columns import (
    Column,
    Constant,
    LazyColumns,
    Rows,
    Selection,
    mapped,
    picked,
    rows_by_value,
)
from models.outputs import Dead
from models.packs import Pack
from models.problems import Problem
from models.readings import Meta, Reading
from models.status import FeedCounts

MAX_ROUTED = 5000  # Rows and letters of one message, in one part.
_MOST_ROWS = 2**28  # Of one message. Unpacked, it has fewer bytes than that.


class Routed(Struct):
    """The result of routing some messages: their readings, dead letters and counts."""

    pack: Pack
    dead: list[Dead] = []
    counts: dict[str, FeedCounts] = {}  # Of the feeds that decoded anything.
    refused: list[Meta] = []  # The envelopes of the messages that no feed could decode.
    reasons: dict[MessageId, str] = {}  # Of each message's last dead letter.
    flag_counts: dict[tuple[str, str, str, tuple[str, ...]], int] = {}  # As in an StepOutput.
    problems: list[Problem] = []  # Likewise.
    waiting: Future[Any] | None = None  # A model's call. The next part blocks until it is done.

    @property
    def readings(self) -> list[Reading]:
        return self.pack.readings()


class Feeds(Protocol):
    """What takes the decoded blocks: a `Pipeline`, or the edge's filter."""

    places_per_row: int

    def run(
        self, decoded: Blocks, out: StepOutput, pauses: Pauses, derives: bool
    ) -> Iterator[None]: ...


class Way(NamedTuple):
    """Where some messages go."""

    pipeline: Feeds
    entrances: Callable[[str], Entrances]  # By source.
    derives: bool = True  # Whether the feeds that read those feeds run too.
    # Messages loaded from an export are seen with the edge and source that they first had.
    first_line: Callable[[Block], None] | None = None


class _Pending(NamedTuple):
    """One entrance's runs of records that are not yet in a block."""

    entrance: Entrance
    firsts: list[int]  # The first place of each run.
    runs: list[Found]
    files: list[File]  # That of each run.


class Delivery:
    """One batch of messages on its way through the feeds."""

    def __init__(
        self, way: Way, messages: Messages, letters: Letters, new_output: Callable[[], StepOutput]
    ) -> None:
        self._way, self._messages, self._letters = way, messages, letters
        self._new_output = new_output
        self._out = new_output()
        sources = rows_by_value(messages.meta["source"]) if messages else {}
        self._sources = [(way.entrances(source), rows) for source, rows in sources.items()]
        self._in_order = InOrder(messages, self._sources, self._out.seen.births)
        # A message's places are its notices', then each entrance's, then its last letters'.
        self._per_row = way.pipeline.places_per_row
        self._per_entrance = self._per_row * _MOST_ROWS
        most = max((len(entrances.all) for entrances, _ in self._sources), default=0)
        self._per_message = self._per_entrance * (most + 2)
        self._at_once = Pack.placed(
            (row * self._per_message + n, item) for n, (row, item) in enumerate(messages.notices)
        )
        self._decoded = Pack()  # What has been read at once.
        self._pending: dict[int, _Pending] = {}  # By the id of the entrance.
        self._size = 0  # Of that.
        # For each `read_small`: its entrance's first place within a message, and the messages.
        self._small: list[tuple[Entrance, int, Container[int]]] = []
        self._read_again: dict[int, _Pending] = {}  # By its first place.
        self._files_with_letters: set[File] = set()
        self._refused: list[Meta] = []
        self._handed_over = 0  # Up to this place.

    def run(self, pauses: Pauses) -> Iterator[Routed]:
        """The parts are in order. At the end of a turn there is an empty one."""
        unread = self._read_at_once()
        for row in sorted(unread):
            if self._held() >= MAX_ROUTED // 2:
                # Between two messages, so that all but the largest stay in one part.
                yield from self._hand_over(row * self._per_message, pauses)
            # Where a large one is cut must not depend on what came before it.
            before = self._held()
            for place in self._offer(row, *unread[row]):
                if self._held() - before >= MAX_ROUTED:
                    yield from self._hand_over(place, pauses)
                    before = 0
                elif pauses.is_over():
                    yield from _pause(pauses)
        yield from self._hand_over((len(self._messages) + 1) * self._per_message, pauses)

    def _held(self) -> int:
        """The rows and letters that the next part would have, but for those read at once."""
        return self._size + len(self._letters)

    def _read_at_once(self) -> dict[int, tuple[Entrances, list[int], bool]]:
        """Gives each message that is left, the entrances to try, and whether one has read it."""
        unread = {}
        for entrances, rows, fitting in self._by_topic():
            read = {number: self._read(entrances.all[number], number, rows) for number in fitting}
            if fitting and all(len(each) == len(rows) for each in read.values()):
                continue
            # Formats whose lines can share a file never take each other's.
            by_line = [n for n in fitting if entrances.all[n].decoder.format.one_per_line]
            lines = set().union(*(read[number] for number in by_line))
            done = {n: lines if n in by_line else set(read[n]) for n in fitting}
            for row in set(rows) - set.intersection(*done.values()) if fitting else rows:
                left = [number for number in fitting if row not in done[number]]
                unread[row] = entrances, left, len(left) < len(fitting)
        return unread

    def _by_topic(self) -> Iterator[tuple[Entrances, Rows, Sequence[int]]]:
        """The messages that are for the same entrances."""
        for entrances, rows in self._sources:
            if not entrances.have_match:
                yield entrances, rows, range(len(entrances.all))
                continue
            topics = Selection(rows)(self._messages.meta["topic"])
            for fitting, some in rows_by_value(mapped(entrances.fitting, topics)).items():
                yield entrances, picked(rows, some), fitting

    def _read(self, entrance: Entrance, number: int, rows: Rows) -> Rows:
        """Gives the messages that it has read."""
        messages = self._messages
        is_all = len(rows) == len(messages)
        if read_small := entrance.decoder.format.read_small:
            given = (picked(it, rows) for it in (messages.payloads, messages.meta["attributes"]))
            read, cells = read_small(*given)
            return self._add_small(entrance, number, picked(rows, read), cells)
        if entrance.decoder.format.read_in_order:
            read, cells = self._in_order.read_each(rows)
        elif read_each := entrance.decoder.read_each:
            read, cells = read_each(
                messages.payloads if is_all else picked(messages.payloads, rows)
            )
        else:
            return ()
        if len(read) < len(rows):
            rows, is_all = picked(rows, read), False
        if rows:
            first, step = (number + 1) * self._per_entrance, self._per_message
            places: Any = range(first, first + len(rows) * step, step)
            meta = messages.meta
            if not is_all:
                places, meta = [first + row * step for row in rows], Selection(rows).of_all(meta)
            self._decoded.blocks += filter(None, [entrance.block(places, cells, meta)])
        return rows

    def _add_small(self, entrance: Entrance, number: int, rows: Rows, cells: Cells) -> Rows:
        """`rows` has the message of each record."""
        sizes, first, places = Counter(rows), (number + 1) * self._per_entrance, list[int]()
        for row, size in sizes.items():
            start = first + row * self._per_message
            places += range(start, start + size * self._per_row, self._per_row)
        if rows:
            meta = Selection(rows).of_all(self._messages.meta)
            self._decoded.blocks += filter(None, [entrance.block(places, cells, meta)])
            self._small.append((entrance, first, sizes))
        return list(sizes)

    def _offer(self, row: int, entrances: Entrances, left: list[int], taken: bool) -> Iterator[int]:
        """After each run of records, it yields the place that it has come to."""
        payload, meta = self._messages.payloads[row], self._messages.envelope(row)
        refusals: dict[str, str] = {}
        unread_lines: dict[str, list[BadRow]] = {}
        for number in left:
            entrance = entrances.all[number]
            try:
                if entrance.decoder.format.read_in_order:
                    records = entrance.decoder.records_by(self._in_order.reader(row), payload, meta)
                else:
                    records = entrance.decoder.records(payload, meta, self._messages.lines_before)
            except Exception as error:
                reason = error.reason if isinstance(error, Undecodable) else why(error)
                refusals[entrance.feed] = reason
                continue
            taken, bad = True, None
            if len(entrances.all) > 1 and entrance.decoder.format.one_per_line:
                bad = unread_lines.setdefault(entrance.feed, [])
            place = row * self._per_message + (number + 1) * self._per_entrance
            yield from self._take(entrance, _guarded(records, payload), place, payload, meta, bad)
        last = (row + 1) * self._per_message - 1
        for feed, line in _read_by_none(unread_lines, payload):
            letter = self._fail(last, feed, line, meta, alone=len(unread_lines) == 1)
            letter.partial = line.payload is payload
            yield last
        if not taken and (refusals or not entrances.ignores(meta.topic)):
            self._refused.append(meta)
            self._letters.post(
                row, last, _why_refused(refusals, entrances, meta), payload, meta, None
            )
        yield last

    def _take(
        self,
        entrance: Entrance,
        records: Iterable[Found | BadRow],
        place: int,
        payload: bytes,
        meta: Meta,
        bad_lines: list[BadRow] | None,
    ) -> Iterator[int]:
        file = File(payload)
        for found in records:
            if isinstance(found, Found):
                if found.content is not file.content:
                    file = File(found.content)
                rest: Found | None = found
                while rest:
                    run, rest = _split(rest, max(MAX_ROUTED - self._held(), 1))
                    if (pending := self._pending.get(id(entrance))) is None:
                        pending = self._pending[id(entrance)] = _Pending(entrance, [], [], [])
                    pending.firsts.append(place)
                    pending.runs.append(run)
                    pending.files.append(file)
                    file.rows += (size := len(run.records))
                    self._size += size
                    yield (place := place + size * self._per_row)
                continue
            if bad_lines is not None:
                bad_lines.append(found)
            else:
                letter = self._fail(place, entrance.feed, found, meta)
                letter.partial = found.payload is payload or found.payload is file.content
            place += self._per_row
            yield place

    def _hand_over(self, until: int, pauses: Pauses) -> Iterator[Routed]:
        way, out, since = self._way, self._out, self._handed_over
        blocks = self._decoded.between(since, until).blocks
        for entrance, firsts, found, _ in self._pending.values():
            blocks += filter(None, [self._block(entrance, firsts, found)])
        decoded = defaultdict(list)
        for block in blocks:
            if way.first_line:
                way.first_line(block)
            decoded[block.feed].append(block)
        pack = self._at_once.between(since, until)
        out.notices = pack.notices
        for _ in way.pipeline.run(decoded, out, pauses, way.derives):
            yield from _pause(pauses)
        if way.first_line:
            out.blocks = list(map(self._on_loading_line, out.blocks))
        for failure in sorted(out.failures):
            self._fail_reading(failure)
        for file in self._files_with_letters:
            file.mark_letters()
        pack.blocks += out.blocks
        counts = {feed: each for feed, each in out.counts.items() if each.decoded}
        letters, refused = self._letters, self._refused
        self._pending, self._size, self._refused, self._handed_over = {}, 0, [], until
        self._out, reasons = self._new_output(), letters.reasons()
        yield Routed(pack, letters.take(), counts, refused, reasons, out.flag_counts, out.problems)

    def _on_loading_line(self, loaded: Block) -> Block:
        """A key's clock moves by the listening of the line that loaded its readings."""
        block = loaded.copy()
        select = Selection([place // self._per_message for place in block.places])
        line = {name: select(self._messages.meta[name]) for name in ("edge", "source")}
        block.meta = {**block.meta, **line}
        return block

    def _block(self, entrance: Entrance, firsts: list[int], found: list[Found]) -> Block | None:
        runs, step = [each.records for each in found], self._per_row
        sizes = list(map(len, runs))
        ends = [first + size * step for first, size in zip(firsts, sizes, strict=True)]
        places = list(chain.from_iterable(map(range, firsts, ends, repeat(step))))
        envelopes = envelope_columns([each.meta for each in found])

        def for_each_row(name: str) -> Column:
            if isinstance(column := envelopes[name], Constant):
                return Constant(column.value, len(places))
            return list(chain.from_iterable(map(repeat, column, sizes)))

        meta = envelopes if len(places) == len(found) else LazyColumns(envelopes, for_each_row)
        return entrance.block(places, cells_of(runs), meta)

    def _fail_reading(self, failure: Failure) -> None:
        place, feed, reason = failure
        row, start = place // self._per_message, place - place % self._per_row
        for entrance, firsts, found, files in (*self._pending.values(), *self._runs_at(place)):
            at = bisect_right(firsts, start) - 1
            if at >= 0 and (nth := (start - firsts[at]) // self._per_row) < len(found[at].records):
                file, original = files[at], entrance.decoder.original(found[at], nth)
                file.failed.add(start)
                # Where a row cannot be cut out of its file, the file is not copied for each row.
                if original is file.content and feed in file.posted_whole:
                    self._out.counts[feed].dead += 1
                    return
                letter = self._fail(place, feed, BadRow(reason, original), found[at].meta)
                if original is file.content:
                    file.posted_whole[feed] = letter
                    self._files_with_letters.add(file)
                return
        whole = BadRow(reason, self._messages.payloads[row])
        self._fail(place, feed, whole, self._messages.envelope(row))

    def _runs_at(self, place: int) -> list[_Pending]:
        """A small message is read again alone, so that a letter can hold just the failed record."""
        row, within = divmod(place, self._per_message)
        for entrance, first, rows in self._small:
            if row in rows and first <= within < first + self._per_entrance:
                if (start := place - within + first) not in self._read_again:
                    payload, meta = self._messages.payloads[row], self._messages.envelope(row)
                    runs = [
                        it for it in entrance.decoder.records(payload, meta) if type(it) is Found
                    ]
                    sizes = (len(run.records) * self._per_row for run in runs[:-1])
                    file = File(payload)
                    file.rows = sum(len(run.records) for run in runs)
                    firsts = list(accumulate(sizes, initial=start))
                    self._read_again[start] = _Pending(entrance, firsts, runs, [file] * len(runs))
                return [self._read_again[start]]
        return []

    def _fail(self, place: int, feed: str, bad: BadRow, meta: Meta, alone: bool = True) -> Dead:
        self._out.counts[feed].dead += 1
        row = place // self._per_message
        return self._letters.post(
            row, place, bad.reason, bad.payload, meta, feed if alone else None
        )


def _pause(pauses: Pauses) -> Iterator[Routed]:
    """The part is empty, so that the clock never decides which readings travel together."""
    yield Routed(Pack(), waiting=pauses.waiting)
    pauses.begin()


def _split(found: Found, size: int) -> tuple[Found, Found | None]:
    """The first so many records, and any others."""
    if len(records := found.records) <= size:
        return found, None
    return replace(found, records=records[:size]), replace(found, records=records[size:])


def _guarded(records: Iterable[Found | BadRow], payload: bytes) -> Iterator[Found | BadRow]:
    try:
        yield from records
    except Exception as error:
        yield BadRow(f"the rest of the message cannot be read: {why(error)}", payload)


def _read_by_none(unread: dict[str, list[BadRow]], whole: bytes) -> Iterator[tuple[str, BadRow]]:
    """A file may mix the lines of several feeds. Only a line that all of them refuse is dead."""
    refused = [{row.payload for row in rows} for rows in unread.values()]
    for number, (feed, rows) in enumerate(unread.items()):
        for row in rows:
            if row.payload is whole or (not number and all(row.payload in r for r in refused)):
                yield feed, row


def _why_refused(refusals: dict[str, str], entrances: Entrances, meta: Meta) -> str:
    if len(refusals) == 1:
        return next(iter(refusals.values()))
    if refusals:
        return "no feed can decode it. " + ". ".join(f"{f}: {why}" for f, why in refusals.items())
    if entrances.all:
        return f"no feed's `match` fits {meta.topic!r:.200}"
    if feed := (meta.attributes or {}).get(ONLY_FEED):
        return f"it was redriven for the feed {feed!r:.200}, which no longer takes this source"
    return "no feed reads this source"
