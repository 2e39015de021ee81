"""The readings or messages that an export takes from Kafka, with their envelopes."""

from collections.abc import AsyncGenerator, Collection, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, NamedTuple

from app.history.extents import Extent
from app.history.raw import RawHistory
from app.history.streams import packs
from app.output.progress import Progress
from feeds.intake import Run
from feeds.router import ONLY_FEED
from models.config import Config
from models.exports import ORIGIN_ATTRIBUTE, origin_in
from models.outputs import Dead
from models.readings import Meta, Reading
from models.shapes import Shape
from models.system_feed import SYSTEM
from models.times import to_datetime

ENVELOPE_SHAPE: Shape = {
    **dict.fromkeys(("source", "source_type", "edge"), "str"),
    **dict.fromkeys(("received", "ingested"), "time"),
    "receipt_known": "bool",
    **dict.fromkeys(("topic", "peer"), "str"),
    **dict.fromkeys(("attributes", "tags"), "any"),
}


class ExportRecord(NamedTuple):
    """One raw payload or reading to export, with its envelope."""

    content: bytes | Reading
    envelope: dict[str, Any]  # As ENVELOPE_SHAPE says.


@dataclass(frozen=True, slots=True)
class Selection:
    """A filter on what is exported. An empty collection leaves nothing out."""

    feeds: Mapping[str, Shape]  # None at all for raw messages.
    sources: Collection[str] = ()
    edges: Collection[str] = ()
    keys: Collection[str] = ()

    def takes(self, meta: Meta, envelope: dict[str, Any]) -> bool:
        return all(
            not wanted or getattr(meta, part) in wanted or envelope[part] in wanted
            for part, wanted in (("source", self.sources), ("edge", self.edges))
        )


def envelope_of(meta: Meta, config: Config) -> dict[str, Any]:
    """What was loaded from an export has its first envelope, so it can be passed on unchanged."""
    source = config.sources.get(meta.source)
    envelope = {
        "source": meta.source,
        "source_type": source.type if source else "",
        "edge": meta.edge,
        "received": to_datetime(meta.received),
        "ingested": to_datetime(meta.ingested),
        "receipt_known": meta.receipt_known,
        "topic": meta.topic,
        "peer": meta.peer,
        "attributes": dict(meta.attributes or {}),
        "tags": meta.tags or {},
    }
    if meta.attributes:
        envelope["attributes"] = {
            name: text
            for name, text in meta.attributes.items()
            if name not in (ORIGIN_ATTRIBUTE, ONLY_FEED)
        }
        if envelope["source_type"] in ("file", "") and (origin := origin_in(meta.attributes)):
            parts = ("source", "source_type", "edge", "received", "receipt_known")
            envelope |= {part: getattr(origin, part) for part in parts}
            envelope["tags"] = origin.tags or {}
    return envelope


async def readings(
    config: Config, extent: Extent, selection: Selection, progress: Progress
) -> AsyncGenerator[list[ExportRecord]]:
    async with aclosing(packs(config.kafka, extent, progress)) as stored:
        async for pack in stored:
            records = []
            for item in pack.items:
                if type(item) is not Reading or item.group is not None:
                    continue
                if item.feed not in selection.feeds:
                    if item.feed != SYSTEM and item.feed not in config.feeds:
                        progress.note(f"{item.feed!r} is no longer a feed, so it is left out")
                elif not selection.keys or item.key in selection.keys:
                    envelope = envelope_of(item.meta, config)
                    if selection.takes(item.meta, envelope):
                        records.append(ExportRecord(item, envelope))
            progress.count += len(records)
            yield records


async def messages(
    config: Config, extent: Extent, selection: Selection, progress: Progress
) -> AsyncGenerator[list[ExportRecord]]:
    async with aclosing(RawHistory(config, progress).entries(extent)) as entries:
        async for entry in entries:
            if isinstance(entry, Dead) and entry.source in (selection.sources or [entry.source]):
                progress.note("messages that an edge refused are left out; `dead` lists them")
            records = []
            for payload, meta in entry.messages if isinstance(entry, Run) else ():
                if not selection.takes(meta, envelope := envelope_of(meta, config)):
                    continue
                if (origin := origin_in(meta.attributes)) and origin.feed is not None:
                    progress.note("readings loaded from an export are left out; export their feed")
                else:
                    records.append(ExportRecord(payload, envelope))
            yield records
