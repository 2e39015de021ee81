"""The HTTP API. Each docstring is its endpoint's description in /api/openapi.json."""

import asyncio
import time
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from app.dashboard.api import alert_routes, rule_routes, table_routes  # noqa: F401 (Endpoints.)
from app.dashboard.api.endpoints import api
from app.dashboard.api.openapi import describe_api
from app.dashboard.overview.pipeline import FeedNode, PipelineGraph, RuleNode
from app.dashboard.overview.status import Status
from app.dashboard.store.follower import NEVER
from app.dashboard.views.dead import DeadListing, DeadPage
from app.dashboard.views.devices import DeviceListing, MapQuery
from app.dashboard.views.fleet import Fleet
from app.dashboard.views.paging import Page, Shown, whole
from app.dashboard.views.positions import MapMarkers
from app.dashboard.views.series import Download, SeriesPage, SeriesQuery
from app.dashboard.views.windows import KeyListing, WindowListing

ShownRow = Annotated[Shown, Meta(title="window")]
ShownReading = Annotated[Shown, Meta(title="reading")]


class TableState(Struct):
    """How far one of the store's tables has got."""

    name: str
    progress: float
    age_s: float | None
    problem: str | None


class StoreState(Struct):
    """Where this worker's store is, and how far it has got."""

    file: str | None
    problem: str | None  # Why it has none.
    bytes: int
    progress: float
    tables: list[TableState]


class StatusQuery(Struct):
    """How much of the status is wanted."""

    edges: Annotated[bool, Meta(description="With false, their list is empty.")] = True


class Geofences(Struct):
    """The GeoJSON of each lookup that has zones, for a map to draw."""

    lookups: dict[str, Any]
    names: dict[str, str]  # By lookup, the property that names its zones.


@api.add("GET", "windows", of_workers=True)
async def window_rules(fleet: Fleet) -> Page[RuleNode]:
    """The rules that have windows."""
    return whole([rule for rule in fleet.pipeline.rules if rule.window])


@api.add("GET", "windows/{rule}", of_workers=True)
async def windows(fleet: Fleet, rule: str, query: WindowListing) -> Page[ShownRow]:
    """A rule's rows, key by key and newest first. `total` counts the keys."""
    return await fleet.windows.page(rule, query)


@api.add("GET", "windows/{rule}/{key}", of_workers=True)
async def windows_of_key(
    fleet: Fleet, rule: str, key: str, query: KeyListing
) -> SeriesPage[ShownRow] | Download:
    """One key's rows, open and closed, newest first. A row is in a period that it overlaps."""
    return await fleet.windows.series(rule, key, query.state).answer(query)


@api.add("GET", "devices", of_workers=True)
async def feeds(fleet: Fleet) -> Page[FeedNode]:
    """The feeds."""
    return whole(fleet.pipeline.feeds)


@api.add("GET", "devices/{feed}", of_workers=True)
async def devices(fleet: Fleet, feed: str, query: DeviceListing) -> Page[ShownReading]:
    """The newest reading of each of a feed's devices."""
    return await fleet.devices.page(feed, query)


@api.add("GET", "devices/{feed}/{key}", of_workers=True)
async def device(fleet: Fleet, feed: str, key: str) -> ShownReading:
    """One device's newest reading."""
    return await fleet.devices.one(feed, key)


@api.add("GET", "readings/{feed}/{key}", of_workers=True)
async def readings(
    fleet: Fleet, feed: str, key: str, query: SeriesQuery
) -> SeriesPage[ShownReading] | Download:
    """One device's readings, newest first by their own times."""
    return await fleet.devices.series(feed, key).answer(query)


@api.add("GET", "dead", of_workers=True)
async def dead(fleet: Fleet, query: DeadListing) -> DeadPage:
    """Dead letters by cause, and within each by device, with the newest payloads."""
    return await fleet.dead.page(query)


@api.add("GET", "map/{feed}", of_workers=True)
async def positions(fleet: Fleet, feed: str, query: MapQuery) -> MapMarkers:
    """Where a feed's devices last were. Over 1,500 of them are counted by area."""
    return await fleet.devices.map(feed, query)


@api.add("GET", "geofences")
async def geofences(fleet: Fleet) -> Geofences:
    """Each `geojson` lookup's file, as it is on this worker."""
    found = {}
    for name, lookup in fleet.config.lookups.items():
        if lookup.has_zones and (file := lookup.local_file):
            with suppress(OSError, ValueError):  # Whoever loads the lookup reports its faults.
                text = await asyncio.to_thread(file.read_text, encoding="utf-8-sig")
                found[name] = msgspec.json.decode(text, type=msgspec.Raw)
    keys = {name: fleet.config.lookups[name].key or ["name"] for name in found}
    return Geofences(found, {name: key[0] for name, key in keys.items()})


@api.add("GET", "status")
async def status(fleet: Fleet, query: StatusQuery, now: int) -> Status:
    """The health of workers and edges, and the ledger."""
    found = await fleet.health.status(now)
    return found if query.edges else msgspec.structs.replace(found, edges=[])


@api.add("GET", "store")
async def store(fleet: Fleet) -> StoreState:
    """How much of Kafka this worker's views have read. It never waits."""
    now, db = time.monotonic(), fleet.store.db
    tables = [
        TableState(it.name, round(it.progress, 2), age_s, it.problem)
        for it in fleet.store.followers
        if not it.table.on_demand
        for age_s in [None if it.as_of == NEVER else round(now - it.as_of, 1)]
    ]
    file, progress = str(db.file) if db.file else None, min(it.progress for it in tables)
    return StoreState(file, db.problem, db.size(), progress, tables)


@api.add("GET", "pipeline")
async def pipeline(fleet: Fleet) -> PipelineGraph:
    """The sources, feeds, rules and sinks in this worker's config."""
    return fleet.pipeline


@api.add("GET", "openapi.json")
async def openapi(fleet: Fleet) -> dict[str, Any]:
    """This description."""
    return describe_api(api)


def routes(fleet: Fleet) -> list[web.RouteDef]:
    return [endpoint.route(fleet) for endpoint in api]
