"""Finds a range's offsets, and reports what retention has removed from it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from aiokafka import TopicPartition

from app.history.ranges import Bound, Earliest, Offsets, Range
from app.output.progress import Progress
from clients.kafka.layout import offsets_at
from clients.kafka.reader import Expired, Reader, open_reader
from clients.kafka.reader import Offsets as Positions
from clients.kafka.refusals import no_topic
from models.config import Config
from models.faults import UserError
from models.layout import Era
from models.times import format_time, now_ms
from models.topics import Topics


class NoHistory(UserError):
    """None of the topics exists yet."""


@dataclass(frozen=True, slots=True)
class Extent:
    """A range of history, as a start and an end offset in each partition."""

    starts: Positions
    ends: Positions

    @property
    def size(self) -> int:
        return sum(max(0, self.ends[tp] - start) for tp, start in self.starts.items())

    @property
    def is_from_the_first(self) -> bool:
        """Whether nothing was ever written before it."""
        return not any(self.starts.values())

    @property
    def at_end(self) -> "Extent":
        return Extent(self.ends, self.ends)

    def only(self, *partitions: int) -> "Extent":
        chosen = [tp for tp in self.starts if tp.partition in partitions]
        return Extent(*({tp: side[tp] for tp in chosen} for side in (self.starts, self.ends)))


async def locate(config: Config, topics: Sequence[str], span: Range, progress: Progress) -> Extent:
    """Raises Expired if the range reaches back past what Kafka has kept."""
    async with open_reader(config.kafka) as reader:
        existing = await reader.partitions(*topics)
        if not existing:
            raise NoHistory(no_topic(" or ".join(topics)))
        partitions = _chosen(existing, span, progress)
        kept = Extent(await reader.starts(partitions), await reader.ends(partitions))
        starts = await _positions(reader, kept, span.start, kept.starts)
        ends = await _positions(reader, kept, span.end, kept.ends)
        if isinstance(span.start, Offsets):
            _check_offsets(span.start, kept)
        elif cut := [tp for tp, first in kept.starts.items() if 0 < first == starts[tp]]:
            await _report_removed(reader, config, cut, span, progress)
        extent = Extent(starts, {tp: max(end, starts[tp]) for tp, end in ends.items()})
        if kept.size and not extent.size and span.end is not None:
            progress.note(
                "nothing reached Kafka in that range; its times are of arrival, not of stamps"
            )
        progress.expect(extent.size)
        return extent


def offsets_text(positions: Positions) -> str:
    """As `--from` takes them."""
    return ",".join(f"{tp.partition}:{offset}" for tp, offset in sorted(positions.items()))


def _chosen(
    partitions: list[TopicPartition], span: Range, progress: Progress
) -> list[TopicPartition]:
    """Offsets choose their partitions too."""
    numbers = {tp.partition for tp in partitions}
    for bound in (span.start, span.end):
        if not isinstance(bound, Offsets):
            continue
        if unknown := {number for number in bound.by_partition if number} - numbers:
            raise UserError(
                f"{partitions[0].topic} has no partition {min(unknown)}; choose from 0 to "
                f"{max(numbers)}, or give a time with its date, like 2026-01-31T08:00Z"
            )
        partitions = [tp for tp in partitions if bound.of(tp.partition) is not None]
    if not partitions:
        raise UserError("--from and --to name different partitions; name the same in both")
    if left_out := sorted(numbers - {tp.partition for tp in partitions}):
        progress.note(f"partitions with no offset are left out: {', '.join(map(str, left_out))}")
    return partitions


async def _positions(
    reader: Reader, kept: Extent, bound: Bound | None, default: Positions
) -> Positions:
    if isinstance(bound, Offsets):
        return {tp: min(bound.of(tp.partition) or 0, end) for tp, end in kept.ends.items()}
    if isinstance(bound, int):
        return await reader.at_time(kept.ends, bound)
    return kept.starts if isinstance(bound, Earliest) else default


def _check_offsets(wanted: Offsets, kept: Extent) -> None:
    asked = {tp: wanted.of(tp.partition) or 0 for tp in kept.starts}
    for tp, first in kept.starts.items():
        if asked[tp] < first:
            raise Expired(
                f"Kafka's retention has removed offsets {asked[tp]} to {first - 1} of {tp.topic}, "
                f"partition {tp.partition}; `--from start` reads what is left"
            )
    if all(asked[tp] > end for tp, end in kept.ends.items()):
        raise UserError(
            f"those offsets are past the end, which is {offsets_text(kept.ends)}; give lower "
            "ones, or a time like 2026-01-31T08:00Z"
        )


async def _report_removed(
    reader: Reader, config: Config, cut: Collection[TopicPartition], span: Range, progress: Progress
) -> None:
    """These partitions have lost their beginning, and the range starts at what is left."""
    firsts = await reader.first_times(cut)
    whole_since, topic = max((firsts.get(tp, now_ms()), tp.topic) for tp in cut)
    removed = f"Kafka's retention has removed records of {topic} before {format_time(whole_since)}"
    if not isinstance(span.start, int):
        progress.note(f"{removed}; this starts at what is left")
    elif span.start < whole_since:
        # Heartbeats leave no gap in the readings. In another topic, it may have been a quiet time.
        if topic == Topics(config).readings.name or span.start < now_ms() - config.kafka.retention:
            raise Expired(f"{removed}; start then, or read what is left with `--from start`")
        progress.note(f"{removed}; any that were in this range are missing")


async def preceding(config: Config, extent: Extent, since: int | None) -> Extent:
    """What is kept of the records before an extent, from that time on."""
    async with open_reader(config.kafka) as reader:
        starts = await reader.at_time(extent.starts, since or 0)
        kept = await reader.starts(extent.starts)
    firsts = kept if since is None else starts
    return Extent({tp: min(firsts[tp], end) for tp, end in extent.starts.items()}, extent.starts)


async def within(config: Config, extent: Extent, era: Era) -> Extent:
    """The part of an extent of NAME.readings that was written in that time."""
    if era.since is None and era.until is None:
        return extent
    async with open_reader(config.kafka) as reader:
        firsts = await offsets_at(reader, era.since, extent.starts) if era.since else extent.starts
        lasts = await offsets_at(reader, era.until, extent.starts) if era.until else extent.ends
    return Extent(
        {tp: max(at, firsts[tp]) for tp, at in extent.starts.items()},
        {tp: min(at, lasts[tp]) for tp, at in extent.ends.items()},
    )
