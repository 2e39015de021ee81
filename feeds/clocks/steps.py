"""Finds the devices whose clocks have stepped back, and shifts their readings to the present.

    received   10:00   10:01   10:02   10:03   10:04   ...   12:00
    stamp      10:00   04:01   04:02   04:03   04:04   ...   12:00
                       held    held    decided shifted       agrees again
    time       10:00   10:01   10:02   10:03   10:04   ...   12:00

A message that is late for its key is a suspect, and is held. Three whose stamps keep pace with
their receipt show a step. Any other message of the key, or the lack of one, lets the suspects go
as they are. So each reading leaves once, in its key's order, and only times of receipt decide how.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count, pairwise, repeat
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import replace

from feeds.clocks.held import HELD, SuspectReading, SuspectReadings
from feeds.clocks.pace import MESSAGES_TO_DECIDE, SHORTEST_EVIDENCE_MS, pace_error
from feeds.feedset import FeedSet
from feeds.memory.journal import Journal
from models.blocks import Block
from models.columns import Column, mapped, values_of
from models.outputs import Dead
from models.packs import Pack
from models.readings import CLOCK, Beat, Item, Meta, Reading
from models.shares import Changes
from models.times import HOUR_MS

SMALLEST_STEP_MS = 10_000
SHORTEST_HOLD_MS = 15_000
LONGEST_HOLD_MS = 6 * HOUR_MS
MAX_KEYS = 250_000  # Of one feed, in one partition.
_AGREEMENT_MS = 30_000
_USUAL_LAG_MS = 2_000
_JITTER_MS = 5_000

_Arrival = tuple[int, int, int]  # Tells a message from its neighbours.
_ARRIVAL = ("received", "offset", "index")
# By place, the message or heartbeat on whose account a reading goes on. One that another feed has
# held must be judged apart from those of its message that were let go at another time.
_Causes = Mapping[int, object]


class _Step(Struct, array_like=True, gc=False):
    """A step back in a device's clock, with the offset that corrects its stamps."""

    offset: int
    lag: int  # How far the device's stamps were behind their receipt before it.
    first_stamp: int


class _Suspects(Struct, array_like=True, gc=False):
    """A run of late messages, each known by its newest stamp."""

    first_stamp: int
    first_received: int
    least_lag: int
    edge: str
    source: str
    last: _Arrival
    last_stamp: int
    patience: int  # For the next message.
    silent_at: int | None  # When a rule would take the key for silent, if nothing were let go.
    messages: int = 1
    keep_pace: bool = False
    listened: int = 0  # By their line's heartbeats, since the first was held.
    overflowed: bool = False


class _Clock(Struct, array_like=True, omit_defaults=True, gc=False):
    """A key's newest time and its receipt, with those of the message before."""

    time: int
    received: int
    time_before: int
    received_before: int
    step: _Step | None = None
    suspects: _Suspects | None = None

    @property
    def pace(self) -> int:
        return self.received - self.received_before

    @property
    def usual_lag(self) -> int:
        """A device may always be a little behind. The lag of a backlog says nothing of that."""
        lag = self.received - self.time
        is_steady = pace_error(self.time - self.time_before, self.pace) <= 0 < self.pace
        return lag if lag <= _USUAL_LAG_MS or is_steady else 0


class ClockSteps:
    """The clocks of one partition's keys: a Share. Each method returns what goes on."""

    def __init__(self, feedset: FeedSet, many_partitions: bool = False) -> None:
        """With `many_partitions`, a key has a clock in each of them, as it has in the workers."""
        # A derived feed shares the fate of the one that it reads, and looks again if it has a key.
        self._feeds = {
            name: _FeedClocks(feedset, name, many_partitions)
            for name, plan in feedset.plans.items()
            if (plan.decoder and plan.decoder.time) or (plan.key and _is_stamped(feedset, name))
        }
        self._identities = feedset.identities
        self._orphans: dict[bytes, bytes] = {}  # The pieces of feeds that the config has lost.
        self._deleted: list[bytes] = []

    def take(self, pack: Pack) -> Pack:
        """What a heartbeat lets go comes just before it. A message's readings must be adjacent."""
        causes = None
        for clocks in self._feeds.values():
            if edits := clocks.edits(pack, causes):
                causes = causes or _causes_in(pack)
                pack, old_places = pack.spliced(edits)
                causes = {place: causes[old] for place, old in old_places.items()}
        return pack

    def overdue(self, now: int, grace: int) -> Pack:
        """What has waited for `grace` longer, since its edge has gone and sends no heartbeat."""
        held = (piece for name, piece in sorted(self._orphans.items()) if b"/held/" in name)
        readings = [self._identities.reading(HELD.decode(piece).reading) for piece in held]
        self._deleted += self._orphans
        self._orphans = {}
        return self._let_go(readings, lambda clocks: clocks.overdue(now, grace))

    def finish(self) -> Pack:
        """All that is held, at the end of the input."""
        return self._let_go([], _FeedClocks.finish)

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        by_feed: defaultdict[str, dict[bytes, bytes]] = defaultdict(dict)
        for name, piece in pieces.items():
            by_feed[name.partition(b"/")[0].decode()][name] = piece
        by_id = {clocks.id: clocks for clocks in self._feeds.values()}
        for feed, own in by_feed.items():
            if feed in by_id:
                by_id[feed].restore(own)
            else:
                self._orphans |= own

    def changes(self) -> Changes:
        changes: Changes = [(name, None) for name in self._deleted]
        self._deleted = []
        return changes + [each for clocks in self._feeds.values() for each in clocks.changes()]

    def _let_go(self, first: list[Reading], of: Callable[["_FeedClocks"], list[Reading]]) -> Pack:
        pack = Pack.of(first)
        for clocks in self._feeds.values():
            pack = Pack.of([*pack.spliced(clocks.edits(pack, None))[0], *of(clocks)])
        return pack


def heard_at(stored_clock: bytes) -> int:
    return msgpack.decode(stored_clock, type=_Clock).received


def with_clocks_mended(
    feedset: FeedSet, items: Iterable[Reading | Dead]
) -> Iterator[Reading | Dead]:
    """For a whole input that is in order of receipt, and small. The readings stay in that order."""
    given, steps = list(items), ClockSteps(feedset)
    yield from (item for item in given if isinstance(item, Dead))
    pack = Pack.of(item for item in given if isinstance(item, Reading))
    readings = steps.take(pack).readings() + steps.finish().readings()
    yield from sorted(readings, key=lambda reading: reading.meta.received)


def _causes_in(pack: Pack) -> _Causes:
    causes: dict[int, object] = {place: place for place, _ in pack.notices}
    for block in pack.blocks:
        arrivals = zip(*(block.meta[name] for name in _ARRIVAL), strict=True)
        causes.update(zip(block.places, arrivals, strict=True))
    return causes


class _Neighbours:
    """What a late reading is judged with, of the others in its pack. Few packs need it."""

    def __init__(self, feed: str, derived: set[str], pack: Pack, causes: _Causes | None) -> None:
        self._causes = causes or {}
        self._feed, self._derived, self._pack = feed, derived, pack

    def stamps(self, reading: Reading, place: int) -> tuple[int, int]:
        """The oldest and the newest that its message has for its key, of those that go on now."""
        return self._stamps[reading.key, _arrival(reading.meta), self._causes.get(place)]

    def family(self, block: Block, row: int) -> dict[int, Reading]:
        """By place, a reading with those that were derived from it."""
        family = {block.places[row]: (first := block.reading(row))}
        place = block.places[row]
        while self._derived and (following := self._following.get(place)):
            block, row, place = following
            if block is None or block.feed not in self._derived or block.times[row] != first.time:
                break
            if _arrival((each := block.reading(row)).meta) != _arrival(first.meta):
                break
            family[place] = each
        return family

    @cached_property
    def _stamps(self) -> dict[tuple[str, _Arrival, object], tuple[int, int]]:
        found: dict[tuple[str, _Arrival, object], tuple[int, int]] = {}
        for block in (each for each in self._pack.blocks if each.feed == self._feed):
            places = zip(*(block.meta[name] for name in _ARRIVAL), strict=True)
            messages = zip(block.keys, places, map(self._causes.get, block.places), strict=True)
            for message, time, is_true in zip(
                messages, block.times, block.have_true_times(), strict=True
            ):
                if is_true:
                    oldest, newest = found.get(message, (time, time))
                    found[message] = min(oldest, time), max(newest, time)
        return found

    @cached_property
    def _following(self) -> dict[int, tuple[Any, int, int]]:
        """By place, the next item's block, row and place."""
        pack = self._pack
        notices: Iterable[Any] = ((None, 0, place) for place, _ in pack.notices)
        items = list(pack.in_order(lambda b: zip(repeat(b), count(), b.places), notices))
        return {place: following for (_, _, place), following in pairwise(items)}


class _FeedClocks:
    """Detects and corrects clock steps for the keys of one feed."""

    def __init__(self, feedset: FeedSet, feed: str, many_partitions: bool) -> None:
        self._feed, self._many_partitions = feed, many_partitions
        self.id, self._identities = feedset.plans[feed].id, feedset.identities
        family = feedset.lineage(feed)[1]
        self._derived = family - {feed}
        rules = [rule for rule in feedset.config.rules.values() if family.intersection(rule.from_)]
        self._wait = max((rule.wait for rule in rules), default=0)
        self._silent_for = min((rule.silent_for for rule in rules if rule.silent_for), default=None)
        self._clocks: Journal[str, _Clock] = Journal(
            str, _Clock, MAX_KEYS, _last_received, f"{self.id}/keys/".encode()
        )
        self._held = SuspectReadings(f"{self.id}/held/".encode(), self._identities)
        self._noticed: dict[tuple[str, _Arrival | None], int] = {}  # By `overdue`, and when.

    def edits(self, pack: Pack, causes: _Causes | None) -> dict[int, Sequence[Item]]:
        """By place, what goes on in place of an item."""
        clocks, changed = self._clocks.entries, self._clocks.changed
        neighbours = _Neighbours(self._feed, self._derived, pack, causes)
        edits: dict[int, Sequence[Item]] = {}
        notice_places = (place for place, _ in pack.notices)
        for block, taken in pack.runs(self._rows):
            if block is None:
                place = next(notice_places)
                if isinstance(taken, Beat) and (readings := self.beat(taken)):
                    edits[place] = [*readings, taken]
                continue
            for row, key, time, received, is_true in taken:
                if not is_true:
                    continue
                if (clock := clocks.get(key)) is None:
                    self._clocks.put(key, _Clock(time, received, time, received))
                elif time >= clock.time and clock.step is None and clock.suspects is None:
                    _advance(clock, time, received)
                else:
                    family = neighbours.family(block, row)
                    given = list(family.values())
                    readings = self._judge(
                        key, clock, given, *neighbours.stamps(given[0], block.places[row])
                    )
                    if readings != given:
                        edits |= dict.fromkeys(family, ()) | {block.places[row]: readings}
        for block in (each for each in pack.blocks if each.feed == self._feed):
            keys = values_of(self._keys(block))
            changed.update(zip(keys, map(clocks.get, keys), strict=True))
        return edits

    def _rows(self, block: Block) -> Iterable[tuple[int, str, int, int, bool]] | None:
        if block.feed != self._feed:
            return None
        keys = self._keys(block)
        return zip(count(), keys, block.times, block.meta["received"], block.have_true_times())

    def _keys(self, block: Block) -> Column:
        if self._many_partitions:
            return mapped("{}/{}".format, block.meta["partition"], block.keys)
        return block.keys

    def beat(self, beat: Beat) -> list[Reading]:
        readings = []
        for key in self._held.keys:
            clock = self._clocks.entries.get(key)
            if not clock or not (suspects := clock.suspects) or suspects.edge != beat.edge:
                continue
            self._clocks.changed[key] = clock
            # A topic's records may be dated long ago, and the next still be about to come.
            has_listened = suspects.listened >= SHORTEST_HOLD_MS or _is_silent(suspects, beat.time)
            if has_listened:
                readings += self._expire(key, clock, beat.time)
            suspects.listened += beat.listened.get(suspects.source, 0)
        return readings

    def overdue(self, now: int, grace: int) -> list[Reading]:
        readings, noticed = [], {}
        for key in self._held.keys:
            suspects = (clock := self._clocks.entries.get(key)) and clock.suspects
            message = key, suspects.last if suspects else None
            since = noticed[message] = self._noticed.get(message, now)
            if not suspects or now - since > suspects.patience + grace:
                readings += self._let_go(key, clock)
        self._noticed = noticed
        return readings

    def finish(self) -> list[Reading]:
        clocks = self._clocks.entries
        return [each for key in self._held.keys for each in self._let_go(key, clocks.get(key))]

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        self._clocks.restore(pieces)
        self._held.restore(pieces)
        for clock in self._clocks.entries.values():
            if suspects := clock.suspects:
                suspects.source = self._identities.current("source", suspects.source)

    def changes(self) -> Changes:
        return self._clocks.changes() + self._held.changes()

    def _judge(
        self, key: str, clock: _Clock, family: list[Reading], oldest: int, newest: int
    ) -> list[Reading]:
        meta = family[0].meta
        if meta.received < clock.received - SMALLEST_STEP_MS:  # A redrive, or another edge's past.
            return self._as_they_are(clock.step, family)
        if clock.suspects and clock.suspects.last == _arrival(meta):
            return self._hold(key, clock, family)
        readings = self._expire(key, clock, meta.received - 1)
        if clock.step and _agrees_again(clock.step, meta.received - newest):
            readings += self._dismiss(key, clock)
            clock.step, clock.time = None, newest
        if clock.suspects and _continues(clock, meta, newest):
            if not clock.suspects.keep_pace or clock.suspects.messages < MESSAGES_TO_DECIDE:
                return readings + self._hold(key, clock, family)
            readings += self._decide(key, clock)
            return readings + self._shifted(family, _offset(clock))
        before = clock.suspects
        readings += self._dismiss(key, clock)
        if self._is_suspect(clock, meta.received, newest):
            clock.suspects = self._suspect(clock, before, meta, oldest, newest)
            return readings + self._hold(key, clock, family)
        _advance(clock, newest + _offset(clock), meta.received)
        return readings + self._shifted(family, _offset(clock))

    def _is_suspect(self, clock: _Clock, received: int, stamp: int) -> bool:
        is_ahead = clock.step and stamp + clock.step.offset > received + SMALLEST_STEP_MS
        is_late = clock.time - (stamp + _offset(clock)) > self._wait
        return bool(is_ahead) or (is_late and _is_out_of_step(clock, received, stamp))

    def _suspect(
        self, clock: _Clock, before: _Suspects | None, meta: Meta, oldest: int, newest: int
    ) -> _Suspects:
        received = meta.received
        heard = before.last[0] if before else clock.received
        gap = received - heard
        # Within a backlog, or after the upload of a long one, the device's pace is no guide.
        in_backlog = before and newest - before.last_stamp > 2 * gap
        pace = gap if in_backlog else max(gap, clock.pace)
        if newest - oldest > 2 * pace:
            pace = 0
        silent_at = None
        if self._silent_for:
            # After a longer gap the key is silent already, or nothing listened for most of it.
            heard = heard if gap < self._silent_for else received
            silent_at = heard + self._silent_for
        return _Suspects(
            newest, received, received - newest, meta.edge, meta.source,
            _arrival(meta), newest, _patience(pace), silent_at,
        )  # fmt: skip

    def _hold(self, key: str, clock: _Clock, family: list[Reading]) -> list[Reading]:
        suspects = clock.suspects
        assert suspects
        if suspects.overflowed or not self._held.has_room(key):
            suspects.overflowed = True
            return self._let_go(key, clock) + self._as_they_are(clock.step, family)
        for reading in family:
            self._held.add(SuspectReading(key, suspects.listened, reading))
        return []

    def _expire(self, key: str, clock: _Clock, now: int) -> list[Reading]:
        if not (suspects := clock.suspects):
            return []
        if _is_silent(suspects, now):
            # A held reading is no sign of life, so two messages must do.
            if suspects.keep_pace:
                return self._decide(key, clock)
            suspects.silent_at = suspects.last[0] + (self._silent_for or 0)
        elif now < suspects.last[0] + suspects.patience:
            return []
        return self._let_go(key, clock)

    def _decide(self, key: str, clock: _Clock) -> list[Reading]:
        suspects = clock.suspects
        assert suspects
        lag = clock.step.lag if clock.step else clock.usual_lag
        if suspects.least_lag - lag <= SMALLEST_STEP_MS:
            lag = 0
        clock.step = _Step(suspects.least_lag - lag, lag, suspects.first_stamp)
        clock.suspects = None
        _advance(clock, suspects.last_stamp + clock.step.offset, suspects.last[0])
        return self._shifted(self._held.release(key, suspects.listened), clock.step.offset)

    def _dismiss(self, key: str, clock: _Clock) -> list[Reading]:
        readings = self._let_go(key, clock)
        clock.suspects = None
        return readings

    def _let_go(self, key: str, clock: _Clock | None) -> list[Reading]:
        listened = clock.suspects.listened if clock and clock.suspects else None
        return self._as_they_are(clock.step if clock else None, self._held.release(key, listened))

    def _as_they_are(self, step: _Step | None, readings: Iterable[Reading]) -> list[Reading]:
        """Late readings are shifted only if the clock that has stepped could have stamped them."""
        kept: list[Reading] = []
        for each in readings:
            latest = each.meta.received + SMALLEST_STEP_MS
            fits = step and step.first_stamp <= each.time <= latest - step.offset
            kept += self._shifted([each], step.offset if step and fits else 0)
        return kept

    def _shifted(self, readings: Iterable[Reading], offset: int) -> list[Reading]:
        if not offset:
            return list(readings)
        return [
            replace(
                each,
                time=each.time + offset,
                stamp=each.time if each.stamp is None else each.stamp,
                flags=(*(flag for flag in each.flags if flag != CLOCK), CLOCK),
                meta=replace(each.meta, shifted_by=self._feed),
            )
            for each in readings
        ]


def _is_stamped(feedset: FeedSet, feed: str) -> bool:
    decoders = (feedset.plans[name].decoder for name in feedset.lineage(feed)[0])
    return any(decoder and decoder.time for decoder in decoders)


def _arrival(meta: Meta) -> _Arrival:
    return meta.received, meta.offset, meta.index


def _last_received(clock: _Clock) -> int:
    return clock.suspects.last[0] if clock.suspects else clock.received


def _offset(clock: _Clock) -> int:
    return clock.step.offset if clock.step else 0


def _advance(clock: _Clock, time: int, received: int) -> None:
    if time > clock.time:
        if received != clock.received:
            clock.time_before, clock.received_before = clock.time, clock.received
        clock.time, clock.received = time, received


def _agrees_again(step: _Step, lag: int) -> bool:
    return lag <= max(step.lag, 0) + min(_AGREEMENT_MS, step.offset // 2)


def _is_out_of_step(clock: _Clock, received: int, stamp: int) -> bool:
    lag = received - stamp - _offset(clock)
    return lag > SMALLEST_STEP_MS + max(clock.received - clock.time, 0)


def _is_silent(suspects: _Suspects, now: int) -> bool:
    return suspects.silent_at is not None and now >= suspects.silent_at


def _patience(pace: int) -> int:
    """Long enough for one message to be lost."""
    return min(max(pace * 5 // 2, SHORTEST_HOLD_MS), LONGEST_HOLD_MS)


def _continues(clock: _Clock, meta: Meta, stamp: int) -> bool:
    """Add a message to the suspects, unless it is clearly not of the same clock."""
    suspects, received = clock.suspects, meta.received
    assert suspects
    stamped = stamp - suspects.first_stamp
    error = pace_error(stamped, received - suspects.first_received)
    in_whole_minutes = not stamp % 60_000 and not suspects.first_stamp % 60_000
    if stamp < suspects.last_stamp or error > (60_000 if in_whole_minutes else _JITTER_MS):
        return False
    if not clock.step and not _is_out_of_step(clock, received, stamp):
        return False
    suspects.patience = max(suspects.patience, _patience(received - suspects.last[0]))
    suspects.last, suspects.last_stamp = _arrival(meta), stamp
    suspects.least_lag = min(suspects.least_lag, received - stamp)
    suspects.messages += 1
    suspects.keep_pace = error <= 0 and stamped >= SHORTEST_EVIDENCE_MS
    return True
