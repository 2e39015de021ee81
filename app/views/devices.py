"""Each device's last reading, as a list and as points on a map."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from agents.runtime.task import Record
from app.views.mirror import Mirror
from app.views.paging import (
    BadRequest,
    Listing,
    NotFound,
    Page,
    Place,
    Shown,
    key_order,
    page_of,
    place_of,
    places_by_key,
)
from app.views.positions import Bounds, MapView, Position, cluster, position_fields
from app.views.surveys import Surveys
from models.config import Config
from models.faults import suggest
from models.outputs import public
from models.readings import READING, Reading
from models.shapes import Shape
from models.times import format_time
from models.topics import Topics
from models.versioned import Codec

_SORTS = "key, time, received or data.FIELD"
_TIMES = {"time": "time", "received": "meta.received"}


class DeviceListing(Listing, kw_only=True):
    flag: Annotated[str, Meta(description="Only readings with this flag, such as clock.")] = ""
    sort: Annotated[str, Meta(description=f"One of {_SORTS}.")] = "key"


class MapQuery(Bounds, kw_only=True):
    q: Annotated[str, Meta(description="Text to look for in the keys.")] = ""


class _Receipt(Struct, array_like=True, gc=False):
    edge: msgspec.Raw
    source: msgspec.Raw
    received: int


def show_reading(reading: Reading) -> Shown:
    meta = reading.meta
    return public(reading) | {
        "received": format_time(meta.received),
        "edge": meta.edge,
        "source": meta.source,
    }


@lru_cache(maxsize=64)
def _glance(*fields: str) -> Callable[[bytes], Any]:
    """Decodes a stored reading for a fraction of the cost, keeping these fields as f0, f1..."""
    names = {f"f{number}": name for number, name in enumerate(fields)}
    data = msgspec.defstruct("Data", [(f, Any, None) for f in names], rename=names, gc=False)
    narrowed = {"time": int, "data": data, "meta": _Receipt, "flags": tuple[str, ...]}
    parts = [(name, narrowed.get(name, msgspec.Raw), ()) for name in Reading.__struct_fields__[:6]]
    tag = Reading.__struct_config__.tag
    glance = msgspec.defstruct("Glance", parts, array_like=True, tag=tag, gc=False)
    return Codec("reading", glance).decode


class _LastReadings(Mirror):
    def clear(self) -> None:
        self.by_feed: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self.surveys = Surveys()

    def take(self, partition: int, records: Sequence[Record]) -> None:
        for record in records:
            feed, _, key = (record.key or b"").decode().partition("/")
            if record.value is None:
                self.by_feed[feed].pop(key, None)
            else:
                self.by_feed[feed][key] = record.value


class Devices:
    def __init__(self, config: Config, shapes: Mapping[str, Shape], patience_s: float) -> None:
        self._shapes = shapes
        self._patience_s = patience_s
        self._last = _LastReadings(config.kafka, Topics(config).devices)
        self.mirrors: list[Mirror] = [self._last]

    async def page(self, feed: str, listing: DeviceListing) -> Page[Shown]:
        stored, sort, flag = await self._of_feed(feed), listing.sort, listing.flag
        if sort == "key" and not flag:
            ordered = places_by_key(stored, listing)
        else:
            name, place = (feed, sort, listing.order, flag), _placer(listing, self.shape(feed))
            survey = await self._last.surveys.of(name, stored, _flagged(stored, flag), place)
            stored, ordered = survey.records, survey.of_keys_containing(listing.q)
        return page_of(ordered, listing, lambda key: show_reading(READING.decode(stored[key])))

    async def one(self, feed: str, key: str) -> Shown:
        if (stored := (await self._of_feed(feed)).get(key)) is None:
            raise NotFound(f"the feed {feed!r} has no device {key!r}")
        return show_reading(READING.decode(stored))

    async def map(self, feed: str, query: MapQuery) -> MapView:
        if not (fields := position_fields(self.shape(feed))):
            raise NotFound(f"the feed {feed!r} has no fields named like latitude and longitude")
        stored, glance = await self._of_feed(feed), _glance(*fields)

        def position(key: str, reading: bytes) -> Position:
            data = glance(reading).data
            return data.f0, data.f1, key

        survey = await self._last.surveys.of(feed, stored, stored.get, position)
        return cluster(survey.of_keys_containing(query.q), query)

    def shape(self, feed: str) -> Shape:
        if feed not in self._shapes:
            raise NotFound(f"there is no feed {feed!r}; {suggest(feed, self._shapes)}")
        return self._shapes[feed]

    async def _of_feed(self, feed: str) -> dict[str, bytes]:
        self.shape(feed)
        await self._last.refresh(self._patience_s)
        return self._last.by_feed[feed]


def _flagged(stored: Mapping[str, bytes], flag: str) -> Callable[[str], bytes | None]:
    """Gives a key's stored reading, unless it lacks the flag."""
    glance, spelt = _glance(), flag.encode()

    def if_flagged(key: str) -> bytes | None:
        reading = stored.get(key, b"")
        return reading if spelt in reading and flag in glance(reading).flags else None

    return if_flagged if flag else stored.get


def _placer(listing: DeviceListing, shape: Shape) -> Callable[[str, bytes], Place]:
    sort, field = listing.sort, listing.sort.removeprefix("data.")
    if sort == "key":
        return lambda key, _: place_of(key_order(key), key, listing)
    if sort in _TIMES:
        glance, pick = _glance(), attrgetter(_TIMES[sort])
    elif field != sort and field in shape:
        glance, pick = _glance(field), attrgetter("data.f0")
    else:
        raise BadRequest(f"cannot sort by {sort!r}; use {_SORTS}")
    return lambda key, reading: place_of(pick(glance(reading)), key, listing)
