"""Finds the Sparkplug births that were in force when a range of raw history began."""

from collections import defaultdict
from contextlib import aclosing, suppress

from app.history.extents import Extent, preceding
from app.history.raw import RawHistory
from app.history.streams import first_written
from app.output.progress import Progress
from clients.kafka.reader import open_reader
from feeds.feedset import FeedSet
from feeds.formats import Undecodable
from feeds.intake.shipments import Run
from feeds.memory.births import BIRTHS_TABLE, Births
from models.config import Config
from models.topics import Topics

_PREFIX = f"{BIRTHS_TABLE}/".encode()


async def recall_births(
    births: Births, config: Config, feeds: FeedSet, extent: Extent, progress: Progress
) -> None:
    """A node may be born once in months, so the workers know births that Kafka no longer holds."""
    readers = {
        source: plan.decoder.format.read_in_order
        for plan in feeds.plans.values()
        if plan.decoder and plan.decoder.format.read_in_order
        for source in plan.sources
    }
    if not readers or extent.is_from_the_first:
        return
    earlier = await preceding(config, extent, None)
    began = await first_written(config.kafka, Extent(earlier.starts, extent.ends))
    for stored in await _stored_births(config) if began else ():
        births.adopt(stored, began or 0)
    progress.expect(earlier.size)
    async with aclosing(RawHistory(config, progress, feeds.identities).entries(earlier)) as entries:
        async for entry in entries:
            if isinstance(entry, Run) and (read := readers.get(entry.source)):
                for payload, meta in entry.messages:
                    with suppress(Undecodable):
                        read(payload, meta, births)


async def _stored_births(config: Config) -> list[Births]:
    """Each route task's."""
    pieces: defaultdict[object, dict[bytes, bytes | None]] = defaultdict(dict)
    async with open_reader(config.kafka) as reader:
        partitions = await reader.partitions(Topics(config).route_state.name)
        starts, ends = await reader.starts(partitions), await reader.ends(partitions)
        async for partition, chunk in reader.read(starts, ends):
            for record in chunk:
                if (key := record.key or b"").startswith(_PREFIX):
                    pieces[partition][key.removeprefix(_PREFIX)] = record.value
    found = [Births() for _ in pieces]
    for births, stored in zip(found, pieces.values(), strict=True):
        births.restore({name: piece for name, piece in stored.items() if piece})
    return found
