"""Each device's last reading, as a list and as points on a map."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache, partial
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from app.dashboard.store.copies import LatestValues
from app.dashboard.store.mirror import Mirror
from app.dashboard.store.order import Index, Order, Place, place_of, place_of_key
from app.dashboard.store.paging import BadRequest, Listing, NotFound, Page, Shown, page_of
from app.dashboard.store.positions import (
    Bounds,
    MapView,
    Position,
    cluster,
    position_fields,
    position_of,
)
from app.dashboard.store.scans import Scans
from models.config import Config
from models.faults import suggest
from models.identities import Identities
from models.outputs import public
from models.readings import READING, Reading
from models.shapes import Shape
from models.times import format_time
from models.topics import Topics, device_key
from models.versioned import Codec

_SORTS = "key, time, received or data.FIELD"
_MAPS_KEPT = 8
_TIMES = {"time": "time", "received": "meta.received"}


class DeviceListing(Listing, kw_only=True):
    """The filter and order of a request for a feed's devices."""

    flag: Annotated[str, Meta(description="Only readings with this flag, such as clock.")] = ""
    sort: Annotated[str, Meta(description=f"One of {_SORTS}.")] = "key"


class MapQuery(Bounds, frozen=True, kw_only=True):
    """A request for the devices within a map's bounds."""

    q: Annotated[str, Meta(description="Text to look for in the keys.")] = ""


class _Receipt(Struct, array_like=True, gc=False):
    """The start of a reading's envelope, for decoding only its time of receipt."""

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


def _narrow_data(*fields: str) -> Any:
    """None if a name has a quote or a control character, which msgspec refuses."""
    names = {f"field_{number}": field for number, field in enumerate(fields)}
    try:
        return msgspec.defstruct("Data", [(n, Any, None) for n in names], rename=names, gc=False)
    except ValueError:
        return None


@lru_cache(maxsize=64)
def _narrow_decoder(*fields: str) -> Callable[[bytes], Any]:
    """Decodes a stored reading for a fraction of the cost, with only these fields of its data."""
    data = _narrow_data(*fields)
    narrowed = {"time": int, "data": data, "meta": _Receipt, "flags": tuple[str, ...]}
    parts = [(name, narrowed.get(name, msgspec.Raw), ()) for name in Reading.__struct_fields__[:6]]
    tag = Reading.__struct_config__.tag
    narrow = msgspec.defstruct("Narrow", parts, array_like=True, tag=tag, gc=False)
    return Codec("reading", narrow).decode


class _LastReadings(LatestValues):
    """A copy of NAME.devices, with each feed's keys in order. Feeds go by their ids."""

    def __init__(self, config: Config) -> None:
        super().__init__(Topics(config).devices)
        self.keys: defaultdict[str, Index] = defaultdict(Index)
        self.scans = Scans(self)

    def admit(self, key: bytes) -> bool:
        feed, _, device = key.decode().partition("/")
        self.keys[feed].add(place_of_key(device))
        return True

    def deleted(self, key: bytes) -> None:
        feed, _, device = key.decode().partition("/")
        self.keys[feed].discard(device)

    def of_feed(self, feed: str) -> Callable[[str], bytes | None]:
        """Gives a key's stored reading."""
        prefix, get = device_key(feed, ""), self.values.get
        return lambda key: get(prefix + key.encode())


class Devices:
    """Answers queries about devices, from a mirror of their last readings."""

    def __init__(self, config: Config, shapes: Mapping[str, Shape], identities: Identities) -> None:
        self._shapes, self._identities = shapes, identities
        self._last = Mirror(config.kafka, partial(_LastReadings, config))
        self.mirrors: list[Mirror[Any]] = [self._last]

    async def page(self, feed: str, listing: DeviceListing) -> Page[Shown]:
        place = _placer(listing.sort, self.shape(feed))
        last = await self._last.read()
        id_ = self._identities.id_of("feed", feed)
        order: Order = last.keys[id_]
        stored = last.of_feed(id_)
        if listing.sort != "key" or listing.flag:
            name = feed, listing.sort, listing.flag
            scan = await last.scans.of(name, order, _flagged(stored, listing.flag), place)
            order, stored = scan.order, scan.records.get
        return page_of(
            order.containing(listing.q), listing, lambda key: self._show(stored(key) or b"")
        )

    async def one(self, feed: str, key: str) -> Shown:
        self.shape(feed)
        id_ = self._identities.id_of("feed", feed)
        if (stored := (await self._last.read()).of_feed(id_)(key)) is None:
            raise NotFound(f"the feed {feed!r} has no device {key!r}")
        return self._show(stored)

    async def map(self, feed: str, query: MapQuery) -> MapView:
        if not (fields := position_fields(self.shape(feed))):
            raise NotFound(f"the feed {feed!r} has no fields named like latitude and longitude")
        last, narrow = await self._last.read(), _narrow_decoder(*fields)

        def position(key: str, reading: bytes) -> Position | None:
            data = narrow(reading).data
            return position_of(data.field_0, data.field_1, key)

        id_ = self._identities.id_of("feed", feed)
        scan = await last.scans.of(feed, last.keys[id_], last.of_feed(id_), position)
        maps: dict[Hashable, MapView] = scan.derived
        if query not in maps:
            if len(maps) == _MAPS_KEPT:
                maps.clear()
            maps[query] = cluster(scan.order.containing(query.q), query)
        return maps[query]

    def shape(self, feed: str) -> Shape:
        if feed not in self._shapes:
            raise NotFound(f"there is no feed {feed!r}; {suggest(feed, self._shapes)}")
        return self._shapes[feed]

    def _show(self, stored: bytes) -> Shown:
        return show_reading(self._identities.reading(READING.decode(stored)))


def _flagged(stored: Callable[[str], bytes | None], flag: str) -> Callable[[str], bytes | None]:
    """Gives a key's stored reading, unless it lacks the flag."""
    narrow, spelt = _narrow_decoder(), flag.encode()

    def if_flagged(key: str) -> bytes | None:
        reading = stored(key) or b""
        return reading if spelt in reading and flag in narrow(reading).flags else None

    return if_flagged if flag else stored


def _placer(sort: str, shape: Shape) -> Callable[[str, bytes], Place]:
    field = sort.removeprefix("data.")
    if sort == "key":
        return lambda key, _: place_of_key(key)
    if sort in _TIMES:
        narrow, pick = _narrow_decoder(), attrgetter(_TIMES[sort])
    elif field == sort or field not in shape:
        raise BadRequest(f"cannot sort by {sort!r}; use {_SORTS}")
    elif _narrow_data(field):
        narrow, pick = _narrow_decoder(field), attrgetter("data.field_0")
    else:
        return lambda key, reading: place_of(READING.decode(reading).data.get(field), key)
    return lambda key, reading: place_of(pick(narrow(reading)), key)
