"""Each device's last reading, as a list and as points on a map."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from app.views.mirror import Mirror, Table
from app.views.paging import (
    BadRequest,
    Listing,
    NotFound,
    Page,
    Shown,
    containing,
    key_order,
    map_in_turns,
    page_of,
    places,
)
from app.views.positions import Bounds, MapView, cluster, position_fields
from models.config import Config
from models.faults import suggest
from models.outputs import public
from models.readings import READING, Reading
from models.shapes import Shape
from models.times import format_time
from models.topics import Topics, device_key
from models.versioned import Codec

_SORTS = "key, time, received or data.FIELD"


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


class Devices:
    def __init__(self, config: Config, shapes: Mapping[str, Shape], patience_s: float) -> None:
        self._shapes = shapes
        self._patience_s = patience_s
        self._table = Table(config.kafka, Topics(config).devices)
        self.mirrors: list[Mirror] = [self._table]

    async def page(self, feed: str, listing: DeviceListing) -> Page[Shown]:
        stored = await self._of_feed(feed)
        keys = containing(listing.q, stored)
        if flag := listing.flag:
            glance, spelt = _glance(), flag.encode()
            keys = [key for key in keys if spelt in stored[key]]
            flags = await map_in_turns(lambda key: glance(stored[key]).flags, keys)
            keys = [key for key, raised in zip(keys, flags, strict=True) if flag in raised]
        values = await self._sort_values(feed, listing.sort, keys, stored)
        ordered = places(values, keys, listing)
        return page_of(ordered, listing, lambda key: show_reading(READING.decode(stored[key])))

    async def one(self, feed: str, key: str) -> Shown:
        self.shape(feed)
        await self._table.refresh(self._patience_s)
        if (stored := self._table.values.get(device_key(feed, key))) is None:
            raise NotFound(f"the feed {feed!r} has no device {key!r}")
        return show_reading(READING.decode(stored))

    async def map(self, feed: str, query: MapQuery) -> MapView:
        if not (fields := position_fields(self.shape(feed))):
            raise NotFound(f"the feed {feed!r} has no fields named like latitude and longitude")
        stored, glance = await self._of_feed(feed), _glance(*fields)
        keys = containing(query.q, stored)
        found = await map_in_turns(lambda key: glance(stored[key]).data, keys)
        return cluster([(d.f0, d.f1, key) for d, key in zip(found, keys, strict=True)], query)

    def shape(self, feed: str) -> Shape:
        if feed not in self._shapes:
            raise NotFound(f"there is no feed {feed!r}; {suggest(feed, self._shapes)}")
        return self._shapes[feed]

    async def _of_feed(self, feed: str) -> dict[str, bytes]:
        self.shape(feed)
        await self._table.refresh(self._patience_s)
        prefix = device_key(feed, "")
        skip = len(prefix)
        return {k[skip:].decode(): v for k, v in self._table.values.items() if k[:skip] == prefix}

    async def _sort_values(
        self, feed: str, sort: str, keys: Sequence[str], stored: Mapping[str, bytes]
    ) -> list[Any]:
        if sort == "key":
            return list(map(key_order, keys))
        readings, whole = [stored[key] for key in keys], _glance()
        if sort == "time":
            return await map_in_turns(lambda value: whole(value).time, readings)
        if sort == "received":
            return await map_in_turns(lambda value: whole(value).meta.received, readings)
        field = sort.removeprefix("data.")
        if field == sort or field not in self._shapes[feed]:
            raise BadRequest(f"cannot sort by {sort!r}; use {_SORTS}")
        narrowed = _glance(field)
        return await map_in_turns(lambda value: narrowed(value).data.f0, readings)
