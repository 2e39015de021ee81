"""Finds the values that feeds held when a range of raw history began."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import aclosing

from agents.sinks.replaced import Ends, message_topic
from app.history.extents import Extent
from app.history.replace.retention import message_ends
from app.history.streams import first_written, packs
from app.output.progress import Progress
from clients.kafka.reader import open_reader
from feeds.feedset import FeedSet
from feeds.memory.held_before import UNKNOWN, FirstReading, HeldBefore, Lack
from models.blocks import Block
from models.config import Config
from models.history import Deployment, FeedPart
from models.topics import Topics

_ROOM_FOR_CLOCKS = 600_000  # Of the edges and the workers, which stamp their own records.


async def recall_held(
    config: Config,
    feeds: FeedSet,
    history: Sequence[Deployment],
    extent: Extent,
    progress: Progress,
) -> dict[str, HeldBefore]:
    """By the ids of the feeds. `extent` is of messages."""
    plans = {plan.name: plan for plan in feeds.plans.values() if plan.hold}
    if not plans or extent.is_from_the_first:
        return {}
    found = {name: HeldBefore(name) for name in plans}
    ran = [{it.id: it for it in each.parts.feed.values()} if each.parts else {} for each in history]
    today, starts = feeds.identities.parts.feed, message_ends(config, extent.starts)
    began = await first_written(config.kafka, extent) or 0
    async with open_reader(config.kafka) as reader:
        ends = await reader.ends(await reader.partitions(Topics(config).readings.name))
        stored = Extent(await reader.at_time(ends, max(began - _ROOM_FOR_CLOCKS, 0)), ends)
    progress.expect(stored.size)
    async with aclosing(packs(config.kafka, stored, progress)) as records:
        async for record in records:
            after = bisect_right(
                history, record.offset, key=lambda it: it.start_in(record.partition)
            )
            parts = ran[max(after - 1, 0)] if ran else {}
            for name, plan in plans.items():
                if (then := parts.get(plan.id)) and plan.hold and not _is_alike(then, today[name]):
                    tags = (tag for field, tag in plan.hold.tags.items() if field in then.held)
                    found[name].at_first |= dict.fromkeys(tags, UNKNOWN)
            for block in feeds.identities.pack(record.items).of_feeds(plans).blocks:
                plan = plans[block.feed]
                then = parts.get(plan.id)
                if then and plan.hold and then.keying == today[block.feed].keying:
                    _add_firsts(found[block.feed], block, plan.hold.tags, then, starts)
    return {plans[name].id: each for name, each in found.items()}


def lacks_within(recalled: Iterable[HeldBefore], times: range) -> list[Lack]:
    """For each key and field that may have been unknown at such a time, its last such reading."""
    spans = (span for each in recalled for span in each.lacks.values())
    return [last for first, last in spans if first.time < times.stop and last.time >= times.start]


def _is_alike(then: FeedPart, today: FeedPart) -> bool:
    return (then.keying, then.dropping) == (today.keying, today.dropping)


def _add_firsts(
    before: HeldBefore, block: Block, tags: dict[str, str], then: FeedPart, starts: Ends
) -> None:
    names = ("edge", "topic", "partition", "offset", "index")
    rows = zip(block.keys, *(block.meta[name] for name in names), strict=True)
    for row, (key, edge, topic, partition, offset, index) in enumerate(rows):
        if (name := f"{edge}/{key}") in before.firsts:
            continue
        if offset < starts.get(message_topic(edge, topic, partition), {}).get(partition, 0):
            continue
        values = {}
        for field in tags.keys() & then.held.keys():
            value = block.data[field][row] if then.held[field] else UNKNOWN
            if value is not None:
                values[tags[field]] = value if then.held[field] == tags[field] else UNKNOWN
        before.firsts[name] = FirstReading((offset, index), values)
