"""The clocks of one feed's keys: which readings to hold, and when to shift them or let them go."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from msgspec.structs import replace

from feeds.clocks.clock import (
    SHORTEST_HOLD_MS,
    SMALLEST_STEP_MS,
    Arrival,
    Clock,
    Step,
    Suspects,
    advance,
    agrees_again,
    arrival_of,
    continues,
    is_out_of_step,
    is_silent,
    last_received,
    offset_of,
    patience_for,
)
from feeds.clocks.held import SuspectReading, SuspectReadings
from feeds.clocks.neighbours import Causes, Neighbours
from feeds.clocks.pace import MESSAGES_TO_DECIDE
from feeds.feedset import FeedSet
from feeds.memory.journal import Journal
from models.blocks import Block
from models.columns import Column, mapped, values_of
from models.packs import Pack
from models.readings import CLOCK, Beat, Item, Meta, Reading
from models.shares import Changes

MAX_KEYS = 250_000  # Of one feed, in one partition.


class FeedClocks:
    """Detects and corrects clock steps for the keys of one feed."""

    def __init__(self, feedset: FeedSet, feed: str, many_partitions: bool) -> None:
        self._feed, self._many_partitions = feed, many_partitions
        self.id, self._identities = feedset.plans[feed].id, feedset.identities
        family = feedset.lineage(feed)[1]
        self._derived = family - {feed}
        rules = [rule for rule in feedset.config.rules.values() if family.intersection(rule.from_)]
        self._wait = max((rule.wait for rule in rules), default=0)
        self._silent_for = min((rule.silent_for for rule in rules if rule.silent_for), default=None)
        self._clocks: Journal[str, Clock] = Journal(
            str, Clock, MAX_KEYS, last_received, f"{self.id}/keys/".encode()
        )
        self._held = SuspectReadings(f"{self.id}/held/".encode(), self._identities)
        self._noticed: dict[tuple[str, Arrival | None], int] = {}  # By `overdue`, and when.

    def edits(self, pack: Pack, causes: Causes | None) -> dict[int, Sequence[Item]]:
        """By place, what goes on in place of an item."""
        clocks, changed = self._clocks.entries, self._clocks.changed
        neighbours = Neighbours(self._feed, self._derived, pack, causes)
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
                    self._clocks.put(key, Clock(time, received, time, received))
                elif time >= clock.time and clock.step is None and clock.suspects is None:
                    advance(clock, time, received)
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
            has_listened = suspects.listened >= SHORTEST_HOLD_MS or is_silent(suspects, beat.time)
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
        self, key: str, clock: Clock, family: list[Reading], oldest: int, newest: int
    ) -> list[Reading]:
        meta = family[0].meta
        if meta.received < clock.received - SMALLEST_STEP_MS:  # A redrive, or another edge's past.
            return self._as_they_are(clock.step, family)
        if clock.suspects and clock.suspects.last == arrival_of(meta):
            return self._hold(key, clock, family)
        readings = self._expire(key, clock, meta.received - 1)
        if clock.step and agrees_again(clock.step, meta.received - newest):
            readings += self._dismiss(key, clock)
            clock.step, clock.time = None, newest
        if clock.suspects and continues(clock, meta, newest):
            if not clock.suspects.keep_pace or clock.suspects.messages < MESSAGES_TO_DECIDE:
                return readings + self._hold(key, clock, family)
            readings += self._decide(key, clock)
            return readings + self._shifted(family, offset_of(clock))
        before = clock.suspects
        readings += self._dismiss(key, clock)
        if self._is_suspect(clock, meta.received, newest):
            clock.suspects = self._suspect(clock, before, meta, oldest, newest)
            return readings + self._hold(key, clock, family)
        advance(clock, newest + offset_of(clock), meta.received)
        return readings + self._shifted(family, offset_of(clock))

    def _is_suspect(self, clock: Clock, received: int, stamp: int) -> bool:
        is_ahead = clock.step and stamp + clock.step.offset > received + SMALLEST_STEP_MS
        is_late = clock.time - (stamp + offset_of(clock)) > self._wait
        return bool(is_ahead) or (is_late and is_out_of_step(clock, received, stamp))

    def _suspect(
        self, clock: Clock, before: Suspects | None, meta: Meta, oldest: int, newest: int
    ) -> Suspects:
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
        return Suspects(
            newest, received, received - newest, meta.edge, meta.source,
            arrival_of(meta), newest, patience_for(pace), silent_at,
        )  # fmt: skip

    def _hold(self, key: str, clock: Clock, family: list[Reading]) -> list[Reading]:
        suspects = clock.suspects
        assert suspects
        if suspects.overflowed or not self._held.has_room(key):
            suspects.overflowed = True
            return self._let_go(key, clock) + self._as_they_are(clock.step, family)
        for reading in family:
            self._held.add(SuspectReading(key, suspects.listened, reading))
        return []

    def _expire(self, key: str, clock: Clock, now: int) -> list[Reading]:
        if not (suspects := clock.suspects):
            return []
        if is_silent(suspects, now):
            # A held reading is no sign of life, so two messages must do.
            if suspects.keep_pace:
                return self._decide(key, clock)
            suspects.silent_at = suspects.last[0] + (self._silent_for or 0)
        elif now < suspects.last[0] + suspects.patience:
            return []
        return self._let_go(key, clock)

    def _decide(self, key: str, clock: Clock) -> list[Reading]:
        suspects = clock.suspects
        assert suspects
        lag = clock.step.lag if clock.step else clock.usual_lag
        if suspects.least_lag - lag <= SMALLEST_STEP_MS:
            lag = 0
        clock.step = Step(suspects.least_lag - lag, lag, suspects.first_stamp)
        clock.suspects = None
        advance(clock, suspects.last_stamp + clock.step.offset, suspects.last[0])
        return self._shifted(self._held.release(key, suspects.listened), clock.step.offset)

    def _dismiss(self, key: str, clock: Clock) -> list[Reading]:
        readings = self._let_go(key, clock)
        clock.suspects = None
        return readings

    def _let_go(self, key: str, clock: Clock | None) -> list[Reading]:
        listened = clock.suspects.listened if clock and clock.suspects else None
        return self._as_they_are(clock.step if clock else None, self._held.release(key, listened))

    def _as_they_are(self, step: Step | None, readings: Iterable[Reading]) -> list[Reading]:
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
