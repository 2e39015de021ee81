"""Offers messages to the feeds of one source, and accounts for each: taken, or a dead letter."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from feeds.entrance import Entrance, Entrances
from feeds.formats import BadRow, Decoder, Row, Undecodable
from feeds.pipeline import Output, why
from feeds.unique import Seen
from models.exports import ORIGIN_ATTRIBUTE
from models.outputs import Dead, stable_id
from models.readings import Meta, Reading
from models.status import FeedCounts

# A redriven message carries this attribute when only one feed had failed on it.
ONLY_FEED = "headwater.only_feed"
# A message with one of these is not for all of its source's feeds.
DIVERTING = frozenset({ONLY_FEED, ORIGIN_ATTRIBUTE})
MAX_ROUTED = 5000

Message = tuple[bytes, Meta]


class Routed(Struct):
    """The result of routing some messages: their readings, dead letters and counts."""

    readings: list[Reading]
    dead: list[Dead]
    counts: dict[str, FeedCounts]  # Of the feeds that decoded anything.
    taken: int  # Messages that some feed decoded, whatever became of their readings.
    dead_messages: int
    dropped_flags: dict[tuple[str, tuple[str, ...]], int] = {}  # As the Output counted them.


class _File:
    """A message, or a file within one. Redriving all of it would repeat the readings it gave."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.gave_readings = False
        self._posted_whole: list[Dead] = []

    def add(self, letters: list[Dead]) -> None:
        self._posted_whole += (letter for letter in letters if letter.payload is self.content)
        for letter in self._posted_whole:
            letter.partial = self.gave_readings


class Delivery:
    """One batch of messages on its way through a source's feeds.

    Its generators yield whenever there is enough to hand over.
    """

    def __init__(
        self, source: str, feeds: Iterable[str], seen: Seen, now: int = 0, turn_s: float = 0
    ) -> None:
        """With `turn_s`, they also yield an empty part that often, for the caller to pause."""
        self._turn_s = turn_s
        self._turn_ends = time.monotonic() + turn_s
        self._source = source
        self.out = Output(list(feeds), seen, now)
        self._dead: list[Dead] = []
        self.taken = 0
        self._dead_messages = 0
        self._letters = 0  # Of the present message.

    def hand_over(self) -> Routed:
        out = self.out
        counts = {feed: counts for feed, counts in out.counts.items() if counts.decoded}
        routed = Routed(out.readings, self._dead, counts, self.taken, self._dead_messages)
        routed.dropped_flags, out.dropped_flags = out.dropped_flags, Counter()
        out.readings, self._dead, self.taken, self._dead_messages = [], [], 0, 0
        out.counts.update((feed, FeedCounts()) for feed in counts)
        return routed

    @property
    def is_full(self) -> bool:
        return len(self.out.readings) + len(self._dead) >= MAX_ROUTED

    @property
    def is_half_full(self) -> bool:
        """Handing over between two messages then keeps all but the largest in one part."""
        return len(self.out.readings) + len(self._dead) >= MAX_ROUTED // 2

    @property
    def is_due_to_pause(self) -> bool:
        return self._turn_s > 0 and time.monotonic() > self._turn_ends

    def pause(self) -> Routed:
        """It is empty, so that the clock never decides which readings travel together."""
        self._turn_ends = time.monotonic() + self._turn_s
        return Routed([], [], {}, 0, 0)

    def offer(self, entrances: Sequence[Entrance], payload: bytes, meta: Meta) -> Iterator[Routed]:
        self._letters = 0
        refusals: dict[str, str] = {}
        unread_lines: dict[str, list[BadRow]] = {}
        taken = False
        for entrance in entrances:
            texts = entrance.match(meta.topic) if entrance.match else {}
            if texts is None:
                continue
            try:
                rows = entrance.decoder.decode(payload, meta)
            except Exception as error:
                reason = error.reason if isinstance(error, Undecodable) else why(error)
                refusals[entrance.feed] = reason
                continue
            taken = True
            if len(entrances) > 1 and entrance.decoder.format.one_per_line:
                rows = _good_rows(rows, unread_lines.setdefault(entrance.feed, []))
            yield from self._take(entrance, rows, texts, payload, meta)
        for feed, row in _read_by_none(unread_lines, payload):
            self._fail(feed, row.reason, row.payload, meta, alone=len(unread_lines) == 1)
            self._dead[-1].partial = row.payload is payload
            if self.is_full:
                yield self.hand_over()
        if taken:
            self.taken += 1
        else:
            self._dead_messages += 1
            self._post(_why_refused(refusals, entrances, meta), payload, meta, None)

    def take_clean(self, entrances: Entrances, messages: Iterator[Message]) -> Message | None:
        """The short way for the usual message: one clean record, which only one feed can want.

        Returns the first message that must be offered instead, or None when it has none left.
        """
        out, readings, failures = self.out, self.out.readings, self.out.failures
        topic, ways = None, entrances.short_ways(None) or ()
        timed = self._turn_s > 0
        for payload, meta in messages:
            if timed and self.is_due_to_pause:
                return payload, meta
            if len(readings) >= MAX_ROUTED or (
                meta.attributes and not meta.attributes.keys().isdisjoint(DIVERTING)
            ):
                return payload, meta
            if meta.topic is not topic:
                topic, ways = meta.topic, entrances.short_ways(meta.topic) or ()
            for clean, run, captured, flags, entrance in ways:
                try:
                    record = clean(payload)
                except Exception:
                    continue
                run(record, captured, meta, flags, out)
                self.taken += 1
                if failures:
                    self._letters = 0
                    self._fail_row(entrance.decoder, Row({}, (), None, meta, payload), {})
                break
            else:
                return payload, meta
        return None

    def take_rows(self, entrance: Entrance, rows: Iterable[Row]) -> Iterator[Routed]:
        return self._take(entrance, rows, {}, b"", Meta("", self._source, 0, 0))

    def _take(
        self,
        entrance: Entrance,
        rows: Iterable[Row | BadRow],
        texts: dict[str, str],
        payload: bytes,
        meta: Meta,
    ) -> Iterator[Routed]:
        out = self.out
        posted_whole: dict[str, bytes] = {}
        file = _File(payload)
        for row in _guarded(rows, payload):
            if isinstance(row, BadRow):
                self._fail(entrance.feed, row.reason, row.payload, meta)
                self._dead[-1].partial = row.payload is payload or row.payload is file.content
            else:
                if row.content is not file.content:
                    file = _File(row.content)
                flags = row.flags + entrance.capture(row.data, texts) if texts else row.flags
                entrance.run(row.data, row.meta, flags, row.stamp, out)
                if out.failures:
                    posted = len(self._dead)
                    self._fail_row(entrance.decoder, row, posted_whole)
                    file.add(self._dead[posted:])
                elif not file.gave_readings:
                    file.gave_readings = True
                    file.add([])
            if self.is_full:
                yield self.hand_over()
            elif self._turn_s and self.is_due_to_pause:
                yield self.pause()

    def _fail_row(self, decoder: Decoder, row: Row, posted_whole: dict[str, bytes]) -> None:
        try:
            original = decoder.original(row)
        except Exception:
            original = row.content
        for feed, reason in self.out.failures:
            # Where a row cannot be cut out of its file, the file is not copied for each such row.
            if posted_whole.get(feed) is original:
                self.out.counts[feed].dead += 1
            else:
                self._fail(feed, reason, original, row.meta)
            if original is row.content:
                posted_whole[feed] = original
        self.out.failures.clear()

    def _fail(self, feed: str, reason: str, payload: bytes, meta: Meta, alone: bool = True) -> None:
        self.out.counts[feed].dead += 1
        self._post(reason, payload, meta, feed if alone else None)

    def _post(self, reason: str, payload: bytes, meta: Meta, feed: str | None) -> None:
        attributes = dict(meta.attributes or {})
        redriven_for = attributes.pop(ONLY_FEED, None)
        place = (meta.edge, meta.partition, meta.offset, meta.index, self._letters)
        self._letters += 1
        self._dead.append(
            Dead(
                source=self._source,
                reason=reason,
                payload=payload,
                id=stable_id(self._source, place, feed, payload),
                feed=_next_redrive(redriven_for, feed, self.out),
                edge=meta.edge,
                received=meta.received,
                topic=meta.topic,
                peer=meta.peer,
                attributes=attributes or None,
                tags=meta.tags,
            )
        )


def _next_redrive(redriven_for: str | None, failed: str | None, out: Output) -> str | None:
    """A redriven message that fails on its way to its feed is still for that feed alone."""
    order = list(out.counts)
    if redriven_for in order and (not failed or order.index(failed) < order.index(redriven_for)):
        return redriven_for
    return failed


def _guarded(rows: Iterable[Row | BadRow], payload: bytes) -> Iterator[Row | BadRow]:
    try:
        yield from rows
    except Exception as error:
        yield BadRow(f"the rest of the message cannot be read: {why(error)}", payload)


def _good_rows(rows: Iterable[Row | BadRow], bad: list[BadRow]) -> Iterator[Row]:
    for row in rows:
        if isinstance(row, BadRow):
            bad.append(row)
        else:
            yield row


def _read_by_none(unread: dict[str, list[BadRow]], whole: bytes) -> Iterator[tuple[str, BadRow]]:
    """A file may mix the lines of several feeds. Only a line that all of them refuse is dead."""
    refused = [{row.payload for row in rows} for rows in unread.values()]
    for number, (feed, rows) in enumerate(unread.items()):
        for row in rows:
            if row.payload is whole or (not number and all(row.payload in r for r in refused)):
                yield feed, row


def _why_refused(refusals: dict[str, str], entrances: Sequence[Entrance], meta: Meta) -> str:
    if len(refusals) == 1:
        return next(iter(refusals.values()))
    if refusals:
        return "no feed can decode it. " + ". ".join(f"{f}: {why}" for f, why in refusals.items())
    if entrances:
        return f"no feed's `match` fits {meta.topic!r:.200}"
    if feed := (meta.attributes or {}).get(ONLY_FEED):
        return f"it was redriven for the feed {feed!r:.200}, which no longer takes this source"
    return "no feed reads this source"
