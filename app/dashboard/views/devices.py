"""Each device's last reading, as a list and as points on a map, and its readings over time."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from app.dashboard.store.errors import BadRequest, NotFound
from app.dashboard.store.follower import ViewStore
from app.dashboard.store.tables import DeviceTable
from app.dashboard.views.alerts import AlertsView
from app.dashboard.views.history import History
from app.dashboard.views.kinship import rules_about
from app.dashboard.views.paging import (
    ListQuery,
    Page,
    Shown,
    containing,
    page_of,
    place_of,
    place_of_key,
)
from app.dashboard.views.positions import MapBounds, MapMarkers, map_of, position_fields
from app.dashboard.views.series import KeySeries, field_of_readings
from app.project import Project
from models.faults import suggest
from models.outputs import public
from models.readings import READING, Reading
from models.shapes import Shape
from models.times import format_time
from models.topics import device_key
from models.versioned import Codec

_SORTS = "key, time, received or data.FIELD"
_TIMES = {"time": "time", "received": "meta.received"}
_CSV_ENVELOPE = ("feed", "key", "time", "received", "flags")


class DeviceListing(ListQuery, kw_only=True):
    """The filter and order of a request for a feed's devices."""

    flag: Annotated[str, Meta(description="Only readings with this flag, such as clock.")] = ""
    alerting: Annotated[bool, Meta(description="Whether it has an open alert.")] | None = None
    sort: Annotated[str, Meta(description=f"One of {_SORTS}.")] = "key"


class MapQuery(MapBounds, frozen=True, kw_only=True):
    """A request for the devices within a map's bounds."""

    q: Annotated[str, Meta(description="Text to look for in the keys.")] = ""
    key: Annotated[str, Meta(description="Only this device.")] | None = None


class _Receipt(Struct, array_like=True, gc=False):
    """The start of a reading's envelope, for decoding only its time of receipt."""

    edge: msgspec.Raw
    source: msgspec.Raw
    received: int


def show_reading(reading: Reading) -> Shown:
    meta = reading.meta
    received = format_time(meta.received)
    return public(reading) | {"received": received, "edge": meta.edge, "source": meta.source}


class DevicesView:
    """Answers queries about a feed's devices."""

    def __init__(
        self, store: ViewStore, project: Project, alerts: AlertsView, past: History
    ) -> None:
        self._project, self._alerts, self._history = project, alerts, past
        self._identities = store.identities
        self._last = store.follow(DeviceTable)

    async def page(self, feed: str, listing: DeviceListing) -> Page[Shown]:
        values_of = _sort_values(listing.sort, self.shape(feed))
        stored, alarms = await self._with_alarms(feed, listing.q)
        if listing.alerting is not None:
            stored = {k: it for k, it in stored.items() if (k in alarms) == listing.alerting}
        if flag := listing.flag:
            spelt, narrow = flag.encode(), _narrow_decoder()
            stored = {k: it for k, it in stored.items() if spelt in it and flag in narrow(it).flags}
        if values_of:
            places = list(map(place_of, values_of(stored.values()), stored, repeat(listing.order)))
        else:
            places = list(map(place_of_key, stored))

        def show(key: str) -> Shown:
            alarm = {"severity": alarms[key][1], "alerts": alarms[key][2]} if key in alarms else {}
            return show_reading(self._decoded(stored[key])) | alarm

        return page_of(places, listing, show)

    async def last(self, feed: str, key: str) -> Reading | None:
        self.shape(feed)
        stored = (await self._last.read()).get(device_key(self._id(feed), key))
        return self._decoded(stored) if stored else None

    async def one(self, feed: str, key: str) -> Shown:
        if (last := await self.last(feed, key)) is None:
            raise NotFound(f"the feed {feed!r} has no device {key!r}")
        return show_reading(last)

    async def map(self, feed: str, query: MapQuery) -> MapMarkers:
        if not (fields := position_fields(self.shape(feed))):
            raise NotFound(f"the feed {feed!r} has no fields named like latitude and longitude")
        stored, alarms = await self._with_alarms(feed, query.q)
        if query.key is not None:
            stored = {key: stored[key] for key in stored.keys() & {query.key}}
        data = map(attrgetter("data"), map(_narrow_decoder(*fields), stored.values()))
        fixes = [(it.field_0, it.field_1, key) for it, key in zip(data, stored, strict=True)]
        return map_of(fixes, query, {key: alarm[:2] for key, alarm in alarms.items()})

    def series(self, feed: str, key: str) -> KeySeries:
        return KeySeries(
            f"{feed}-{key}",
            lambda period, down: self._history.readings([feed], key, period, descending=down),
            lambda hit: show_reading(hit[1].reading(hit[2])),
            *(_CSV_ENVELOPE, "data", self.shape(feed), field_of_readings),
            self._project.rules.limits.get(feed),
        )

    def shape(self, feed: str) -> Shape:
        if feed not in (shapes := self._project.feeds.shapes):
            raise NotFound(f"there is no feed {feed!r}; {suggest(feed, shapes)}")
        return shapes[feed]

    async def _with_alarms(
        self, feed: str, text: str
    ) -> tuple[dict[str, bytes], dict[str, tuple[int, str, int]]]:
        self._last.ask()
        alarms = await self._alerts.alarms(rules_about(self._project, feed, by_device=True))
        stored = (await self._last.read()).under(device_key(self._id(feed), ""))
        return containing(stored, text), alarms

    def _id(self, feed: str) -> str:
        return self._identities.id_of("feed", feed)

    def _decoded(self, stored: bytes) -> Reading:
        return self._identities.reading(READING.decode(stored))


def _sort_values(sort: str, shape: Shape) -> Callable[[Iterable[bytes]], Iterable[Any]] | None:
    """Gives what each stored reading is sorted by. None for the key."""
    field = sort.removeprefix("data.")
    if sort == "key":
        return None
    if sort in _TIMES:
        narrow, pick = _narrow_decoder(), attrgetter(_TIMES[sort])
    elif field == sort or field not in shape:
        raise BadRequest(f"cannot sort by {sort!r}; use {_SORTS}")
    elif _narrow_data(field):
        narrow, pick = _narrow_decoder(field), attrgetter("data.field_0")
    else:
        return lambda stored: (READING.decode(it).data.get(field) for it in stored)
    return lambda stored: map(pick, map(narrow, stored))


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
