"""The steps that give decoded rows their event times."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from feeds.fields.cells import ABSENT
from feeds.fields.local_time import settler
from feeds.fields.stamps import FIRST_OF_THIS_CENTURY, has_wrong_unit, moment_reader, stamps_reader
from feeds.fields.typers import flagged
from feeds.plans.plan import FeedPlan
from feeds.work.steps import FeedStep, Mode, StepOutput
from models.blocks import Block, envelopes_in
from models.columns import Column, Constant, bounds, distinct, mapped, rows_where, values_of
from models.readings import CLOCK, UNSTAMPED
from models.times import DAY_MS

_LIVE_SOURCES = ("mqtt", "tcp", "http")
_LIVE_MAX_BEHIND = 30 * DAY_MS
_NO_LIMIT = float("inf")


def local_time_steps(plan: FeedPlan) -> Iterator[FeedStep]:
    """They settle the local times that could be two instants."""
    assert plan.decoder
    time = plan.decoder.time
    # The key is computed later, but what it is made of tells the senders apart as well.
    parts = sorted(plan.decoded_in_key)

    def settled(column: Column, settle: Any, block: Block, out: StepOutput) -> Column:
        senders = zip(*map(block.field, parts), strict=True) if parts else block.meta["topic"]
        rows = Constant(out.seen.last_rows, len(block))
        return list(map(settle, column, senders, envelopes_in(block.meta), rows))

    def settle_field(name: str, settle: Any, block: Block, out: StepOutput) -> Block:
        block.data = {**block.data, name: settled(block.data[name], settle, block, out)}
        return block

    def settle_stamps(read: Any, settle: Any, block: Block, out: StepOutput) -> Block:
        block.stamps = settled(mapped(read, block.stamps), settle, block, out)
        return block

    # The names under which the senders' last rows are stored are format.
    for name, zone in plan.decoder.zones.items():
        yield FeedStep(partial(settle_field, name, settler(zone, f"{plan.id}/d[{name!r}]")))
    yield from computed_stamp_steps(plan)
    if time and time.zone:
        settle = settler(time.zone, f"{plan.id}/stamp")
        yield FeedStep(partial(settle_stamps, moment_reader(time), settle))


def computed_stamp_steps(plan: FeedPlan) -> Iterator[FeedStep]:
    """For `time: {expr: ...}`. A row of a test may bring its own stamp."""

    def either(own: Any, computed: Any) -> Any:
        return computed if own is None or own is ABSENT else own

    def fill(block: Block, out: StepOutput, computed: Column) -> Block:
        block.stamps = mapped(either, block.stamps, computed)
        return block

    if plan.stamp:
        yield FeedStep(fill, [plan.stamp])


class Timing:
    """Reads one feed's stamps, and replaces those of no use with the time of receipt."""

    def __init__(self, plan: FeedPlan, mode: Mode) -> None:
        assert plan.decoder
        feed, time = plan.config, plan.decoder.time
        self._mode, self._feed = mode, feed
        self._read = stamps_reader(time) if time else None
        self._checks_unit = bool(time and time.unit) and feed.max_behind is not False
        checks_ahead = mode.check_clocks and feed.max_ahead is not False
        self._max_ahead = feed.max_ahead if checks_ahead else _NO_LIMIT

    def find_times(self, block: Block, out: StepOutput) -> Block:
        stamps = self._read(block.stamps) if self._read else None
        block.stamps, meta = Constant(None, len(block)), block.meta
        # A receipt by a clock that could not be checked is at least not after the arrival in Kafka.
        received = latest = meta["received"]
        if not all(values_of(meta["receipt_known"])):
            receipts = meta["receipt_known"], received, meta["ingested"]
            received = mapped(lambda known, at, last: at if known else min(at, last), *receipts)
            latest = mapped(lambda known, at, last: at if known else last, *receipts)
        if stamps is None:
            block.times = received
            self._flag_guesses(block, range(len(block)))
            return block
        block.times = stamps
        if not all(values_of(stamps)) and None in values_of(stamps):
            unstamped = rows_where(mapped(lambda stamp: stamp is None, stamps))
            block.times = mapped(lambda stamp, at: at if stamp is None else stamp, stamps, received)
            block.flags = flagged(block.flags, unstamped, UNSTAMPED)
            self._flag_guesses(block, unstamped)
        if self._may_be_wrong(block, received):
            is_wrong = mapped(self._is_wrong, stamps, received, latest, meta["source"])
            if rows := rows_where(is_wrong):
                block.stamps = mapped(lambda wrong, t: t if wrong else None, is_wrong, stamps)
                block.times = mapped(
                    lambda w, t, at: at if w else t, is_wrong, block.times, received
                )
                block.flags = flagged(block.flags, rows, CLOCK)
        return block

    def _flag_guesses(self, block: Block, rows: Any) -> None:
        guessed = block.meta["receipt_guessed"]
        if any(values_of(guessed)):
            block.flags = flagged(block.flags, [row for row in rows if guessed[row]], CLOCK)

    def _may_be_wrong(self, block: Block, received: Column) -> bool:
        """None is, if even the oldest is right at the last receipt, and the newest at the first."""
        (oldest, newest), (first, last) = bounds(block.times), bounds(received)
        return (self._checks_unit and oldest < FIRST_OF_THIS_CENTURY) or any(
            self._is_wrong(oldest, last, last, source)
            or self._is_wrong(newest, first, first, source)
            for (source,) in distinct(block.meta["source"])
        )

    def _is_wrong(self, stamp: int | None, received: int, latest: int, source: str) -> bool:
        if stamp is None:
            return False
        behind = self._feed.max_behind if self._mode.check_clocks else False
        if behind is None:
            behind = self._mode.source_type(source) in _LIVE_SOURCES and _LIVE_MAX_BEHIND
        return (
            stamp - latest > self._max_ahead
            or (behind is not False and received - stamp > behind)
            or (self._checks_unit and has_wrong_unit(stamp))
        )
