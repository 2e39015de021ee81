"""Where the records of an export go, when a `file` source has loaded them back."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from feeds.delivery.entrance import Entrance
from feeds.feedset import FeedSet
from feeds.fields.cells import Cells, SenderRecord
from feeds.fields.converters import restorer
from feeds.formats import Decoder, Undecodable
from feeds.formats.base import Format, Read
from feeds.work.feed_steps import MAX_KEY_LENGTH
from models.blocks import Block
from models.columns import Column, Columns, mapped
from models.exports import Instant, SourceType, origin_in
from models.readings import Meta
from models.shapes import Shape
from models.times import to_ms


class ExportedRouting(NamedTuple):
    """The part of an exported record's origin that decides which feeds it goes to.

    A name that this config lacks is empty.
    """

    source: str
    source_type: SourceType
    feed: str | None  # Set for a reading.
    several_feeds: bool


class _Stored(Struct):
    """A reading as an export holds it."""

    feed: str
    key: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_KEY_LENGTH)]
    time: Instant
    data: dict[str, Any]
    flags: tuple[str, ...] = ()
    stamp: Instant | None = None


_decode_stored = msgspec.json.Decoder(_Stored).decode


def as_first_received(meta: Meta, feedset: FeedSet) -> tuple[Meta, ExportedRouting | None]:
    if not (origin := origin_in(meta.attributes)):
        return meta, None
    source = feedset.identities.current("source", origin.source)
    feed = origin.feed and feedset.identities.current("feed", origin.feed)
    arrival = ExportedRouting(
        source if source in feedset.by_source else "",
        origin.source_type,
        feed if feed is None or feed in feedset.plans else "",
        origin.several_feeds,
    )
    received, known = to_ms(origin.received), origin.receipt_known
    return replace(meta, received=received, receipt_known=known, tags=origin.tags), arrival


def on_first_line(block: Block) -> None:
    """A feed sees the first edge and source, which a key may be made of."""
    origins = mapped(origin_in, block.meta["attributes"])
    line = {name: mapped(attrgetter(name), origins) for name in ("edge", "source")}
    block.meta = {**block.meta, **line}


def loads_files(feedset: FeedSet, source: str) -> bool:
    """On any other source, a sender could write an origin for itself."""
    return feedset.source_type(source) == "file"


def message_takers(feedset: FeedSet, source: str, came_from: str) -> list[str]:
    """A feed that has other sources too takes only the messages that came from those."""
    if not (readers := feedset.by_source.get(source)):
        return feedset.by_source.get(came_from, [])
    takes_all = [source] if loads_files(feedset, source) else None
    return [
        feed
        for feed in readers
        if came_from in ("", *feedset.plans[feed].sources)
        or feedset.plans[feed].sources == takes_all
    ]


def reading_entrances(
    feedset: FeedSet, source: str, arrival: ExportedRouting, as_feed: str | None
) -> list[Entrance]:
    """The feed of its name. An export of just one feed may also go to one of another name."""
    if as_feed:
        readers, reached = [as_feed], feedset.lineage(as_feed)[0]
    else:
        readers = feedset.by_source.get(source, [])
        reached = {feed for each in readers or feedset.plans for feed in feedset.lineage(each)[1]}
    if arrival.feed and arrival.feed in reached:
        readers = [arrival.feed]
    elif arrival.several_feeds or not readers:
        return [] if as_feed else [_entrance("", _refuse, {})]
    return [_restoring(feed, feedset.shapes[feed]) for feed in readers]


def _restoring(feed: str, shape: Shape) -> Entrance:
    def read(payload: bytes, meta: Meta) -> Iterator[SenderRecord]:
        stored = _stored(payload)
        if stored.feed != feed and shape.keys().isdisjoint(stored.data):
            raise Undecodable(f"the exported reading has none of the fields of {feed!r}")
        yield {"stored": stored}

    return _entrance(feed, read, shape)


def _entrance(feed: str, read: Read, shape: Shape) -> Entrance:
    """A reading is as it was stored: it is not enriched, computed or filtered again."""
    restorers = {name: restorer(type_) for name, type_ in shape.items()}

    def type_cells(cells: Cells) -> tuple[Columns, Column, Column]:
        """A row's stamp is at first the whole stored reading, which has its key too."""
        stored = cells.columns["stored"]
        data = {
            n: [restore(each.data.get(n)) for each in stored] for n, restore in restorers.items()
        }
        return data, [each.flags for each in stored], stored

    def finish(block: Block) -> Block:
        stored = block.stamps
        block.keys = [each.key for each in stored]
        block.times = [to_ms(each.time) for each in stored]
        block.stamps = [to_ms(each.stamp) if each.stamp else None for each in stored]
        return block

    return Entrance(feed, None, Decoder(shape, None, None, None, Format(read), type_cells), finish)


def _stored(payload: bytes) -> _Stored:
    try:
        return _decode_stored(payload)
    except (ValueError, RecursionError) as error:
        raise Undecodable(f"the exported reading is damaged: {error}") from None


def _refuse(payload: bytes, meta: Meta) -> Iterator[SenderRecord]:
    feed = _stored(payload).feed
    raise Undecodable(f"it is an exported reading of `{feed:.100}`; let that feed read this source")
