"""Where the records of an export go, when a `file` source has loaded them back."""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from feeds.entrance import Entrance
from feeds.feedset import FeedSet
from feeds.fields import SenderRecord, restorer
from feeds.formats import Decoder, Undecodable
from feeds.formats.base import Format, Read
from feeds.pipeline import MAX_KEY_LENGTH, Mode, Output, build_pipeline
from feeds.references import References
from models.exports import Instant, SourceType, origin_in
from models.readings import Meta, Reading
from models.times import to_ms


class Arrival(NamedTuple):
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


def as_first_received(meta: Meta, feedset: FeedSet) -> tuple[Meta, Arrival | None]:
    if not (origin := origin_in(meta.attributes)):
        return meta, None
    arrival = Arrival(
        origin.source if origin.source in feedset.by_source else "",
        origin.source_type,
        origin.feed if origin.feed is None or origin.feed in feedset.plans else "",
        origin.several_feeds,
    )
    received, known = to_ms(origin.received), origin.receipt_known
    return replace(meta, received=received, receipt_known=known, tags=origin.tags), arrival


def on_first_line(entrance: Entrance) -> Entrance:
    """A feed sees the first edge and source, which a key may be made of.

    Its readings then get those that loaded them, whose listening moves the key's clock.
    """

    def run(data: Any, meta: Meta, *rest: Any) -> None:
        origin = origin_in(meta.attributes) or meta
        shared = replace(meta, edge=origin.edge, source=origin.source)
        entrance.run(data, shared, *rest)
        shared.edge, shared.source = meta.edge, meta.source

    return entrance._replace(run=run)


def loads_files(feedset: FeedSet, source: str) -> bool:
    """On any other source, a sender could write an origin for itself."""
    return source in feedset.config.sources and feedset.config.sources[source].type == "file"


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
    feedset: FeedSet,
    references: References,
    mode: Mode,
    source: str,
    arrival: Arrival,
    as_feed: str | None,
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
        return [] if as_feed else [_entrance("", _refuse, {}, _nothing)]
    return [
        _restoring(feed, feedset, references, mode, derives=not arrival.several_feeds)
        for feed in readers
    ]


def _restoring(
    feed: str, feedset: FeedSet, references: References, mode: Mode, *, derives: bool
) -> Entrance:
    """A reading is as it was stored: it is not enriched, computed or filtered again."""
    shape, emits = feedset.shapes[feed], feed in mode.emitting
    first_time = not mode.rehearsing and (emits or not mode.repeating)
    refers = first_time and feed in feedset.reference_feeds
    derived = [
        build_pipeline(child, feedset, references, mode, feed)
        for child in feedset.plans.values()
        if derives and feed in child.parents and child.name in mode.running
    ]

    def read(payload: bytes, meta: Meta) -> Iterator[SenderRecord]:
        stored = _stored(payload)
        if stored.feed != feed and shape.keys().isdisjoint(stored.data):
            raise Undecodable(f"the exported reading has none of the fields of {feed!r}")
        yield {"stored": stored}

    def run(data: Any, meta: Meta, flags: tuple[str, ...], stored: _Stored, out: Output) -> None:
        time, stamp = to_ms(stored.time), to_ms(stored.stamp) if stored.stamp else None
        reading = Reading(feed, stored.key, time, data, meta, flags, stamp)
        if refers:
            references.add(reading)
        if emits:
            out.readings.append(reading)
            out.counts[feed].kept += 1
        for derive in derived:
            derive(data, meta, flags, stamp, out, time, stored.key)

    return _entrance(feed, read, shape, run)


def _entrance(feed: str, read: Read, shape: Any, run: Any) -> Entrance:
    """A row's stamp is the whole stored reading, which has its key too."""
    restore = restorer(shape)
    decoder = Decoder(
        shape=shape,
        key=None,
        time=None,
        unique=None,
        clean=None,
        format=Format(read),
        type_record=lambda record: (restore(record["stored"].data), record["stored"].flags),
        find_stamp=lambda record: record["stored"],
    )
    return Entrance(feed, None, decoder, lambda data, texts: (), run)


def _stored(payload: bytes) -> _Stored:
    try:
        return _decode_stored(payload)
    except (ValueError, RecursionError) as error:
        raise Undecodable(f"the exported reading is damaged: {error}") from None


def _refuse(payload: bytes, meta: Meta) -> Iterator[SenderRecord]:
    feed = _stored(payload).feed
    raise Undecodable(f"it is an exported reading of `{feed:.100}`; let that feed read this source")


def _nothing(*reading: object) -> None:
    pass
