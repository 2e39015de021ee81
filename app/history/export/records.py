"""The readings or messages that an export takes from Kafka, with their envelopes."""

from collections.abc import AsyncGenerator, Collection, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from app.history.extents import Extent
from app.history.raw import RawHistory
from app.history.streams import packs
from app.output.progress import Progress
from feeds.intake.shipments import Run
from feeds.messages import Message, Messages
from feeds.router import ONLY_FEED
from models.columns import Column, Columns, Rows, mapped, picked, rows_where, values_of
from models.config import Config
from models.exports import ORIGIN_ATTRIBUTE, origin_in
from models.identities import Identities
from models.outputs import Dead
from models.packs import Pack
from models.shapes import Shape
from models.shown import time_texts
from models.system_feed import SYSTEM
from models.times import to_ms

ENVELOPE_SHAPE: Shape = {
    **dict.fromkeys(("source", "source_type", "edge"), "str"),
    **dict.fromkeys(("received", "ingested"), "time"),
    "receipt_known": "bool",
    **dict.fromkeys(("topic", "peer"), "str"),
    **dict.fromkeys(("attributes", "tags"), "any"),
}


ENVELOPE_TIMES = ("received", "ingested")

ExportBatch = Pack | Messages

_BATCH_MESSAGES = 2_000
_BATCH_BYTES = 2**20
_NO_TEXTS: dict[str, str] = {}


@dataclass(frozen=True, slots=True)
class ExportFilter:
    """A filter on what is exported. An empty collection leaves nothing out."""

    feeds: Mapping[str, Shape]  # None at all for raw messages.
    sources: Collection[str] = ()
    edges: Collection[str] = ()
    keys: Collection[str] = ()
    identities: Identities = field(default_factory=Identities)

    def rows(self, meta: Columns, config: Config) -> Rows:
        """Those that came from its sources and through its edges, now or before an export."""
        rows: Rows = range(len(meta["source"]))
        for part, wanted in (("source", self.sources), ("edge", self.edges)):
            if wanted:
                now, first = meta[part], envelopes_of(meta, config)[part]
                rows = [row for row in rows if now[row] in wanted or first[row] in wanted]
        return rows


def envelopes_of(meta: Columns, config: Config) -> dict[str, Column]:
    """The columns of ENVELOPE_SHAPE, with times in epoch milliseconds.

    What was loaded from an export has its first envelope, so it can be passed on unchanged.
    """

    def source_type(name: str) -> str:
        return config.sources[name].type if name in config.sources else ""

    made = {
        "source_type": mapped(source_type, meta["source"]),
        "attributes": mapped(_own_attributes, meta["attributes"]),
        "tags": mapped(lambda tags: tags or _NO_TEXTS, meta["tags"]),
    }
    envelopes = {part: made[part] if part in made else meta[part] for part in ENVELOPE_SHAPE}
    origins = mapped(_origin_parts, made["source_type"], meta["attributes"])
    for part in next(filter(None, values_of(origins)), ()):
        pairs = zip(origins, envelopes[part], strict=True)
        envelopes[part] = [origin[part] if origin else value for origin, value in pairs]
    return envelopes


def plain_envelopes(meta: Columns, config: Config) -> dict[str, Column]:
    """As JSON holds them."""
    envelopes = envelopes_of(meta, config)
    return envelopes | {part: time_texts(envelopes[part]) for part in ENVELOPE_TIMES}


def _own_attributes(attributes: Mapping[str, str] | None) -> dict[str, str]:
    if not attributes:
        return _NO_TEXTS
    return {n: text for n, text in attributes.items() if n not in (ORIGIN_ATTRIBUTE, ONLY_FEED)}


def _origin_parts(source_type: str, attributes: Mapping[str, str] | None) -> dict[str, Any] | None:
    if source_type not in ("file", "") or not (origin := origin_in(attributes)):
        return None
    parts = {it: getattr(origin, it) for it in ("source", "source_type", "edge", "receipt_known")}
    return parts | {"received": to_ms(origin.received), "tags": origin.tags or _NO_TEXTS}


async def readings(
    config: Config, extent: Extent, selection: ExportFilter, progress: Progress
) -> AsyncGenerator[Pack]:
    async with aclosing(packs(config.kafka, extent, progress)) as stored:
        async for record in stored:
            pack = Pack()
            for block in selection.identities.pack(record.items).of_feeds().blocks:
                if block.feed not in selection.feeds:
                    if block.feed != SYSTEM and block.feed not in config.feeds:
                        progress.note(f"{block.feed!r} is no longer a feed, so it is left out")
                    continue
                rows = selection.rows(block.meta, config)
                if selection.keys:
                    rows = [row for row in rows if block.keys[row] in selection.keys]
                if chosen := block.only(rows):
                    pack.blocks.append(chosen)
            progress.count += len(pack)
            yield pack


async def messages(
    config: Config, extent: Extent, selection: ExportFilter, progress: Progress
) -> AsyncGenerator[Messages]:
    gathered: list[Message] = []
    size = 0

    def chosen() -> Messages:
        every = Messages.of(gathered)
        rows = selection.rows(every.meta, config)
        are_readings = mapped(_is_exported_reading, every.meta["attributes"])
        if left_out := set(rows_where(are_readings)).intersection(rows):
            progress.note("readings loaded from an export are left out; export their feed")
            rows = [row for row in rows if row not in left_out]
        return every if len(rows) == len(every) else Messages.of(picked(gathered, rows))

    async with aclosing(
        RawHistory(config, progress, selection.identities).entries(extent)
    ) as entries:
        async for entry in entries:
            if isinstance(entry, Dead) and entry.source in (selection.sources or [entry.source]):
                progress.note("messages that an edge refused are left out; `dead` lists them")
            if isinstance(entry, Run):
                gathered += entry.messages
                size += sum([len(payload) for payload, _ in entry.messages])
            if len(gathered) >= _BATCH_MESSAGES or size >= _BATCH_BYTES:
                yield chosen()
                gathered, size = [], 0
    if gathered:
        yield chosen()


def _is_exported_reading(attributes: Mapping[str, str] | None) -> bool:
    return bool((origin := origin_in(attributes)) and origin.feed is not None)
