"""The HTTP API. Each docstring is its endpoint's description in /api/openapi.json."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import replace

from app.analysis.explain.explanation import Explanation
from app.dashboard.api.endpoints import Endpoints
from app.dashboard.api.openapi import describe_api
from app.dashboard.charts.plots import Sample
from app.dashboard.pipeline import FeedPart, Pipeline, RulePart
from app.dashboard.status import Status
from app.dashboard.store.alerts import AlertListing, AlertPage, Minute, ShownAlert
from app.dashboard.store.devices import DeviceListing, MapQuery
from app.dashboard.store.fleet import Fleet
from app.dashboard.store.handling import Handling, Muting, Withdrawing, new_ack, new_mute
from app.dashboard.store.history import TimeRange
from app.dashboard.store.paging import NotFound, Page, Shown
from app.dashboard.store.positions import MapView
from app.dashboard.store.windows import KeyListing, WindowListing
from clients.actions import withdraw_actions, write_actions
from models.actions import Action, ack_id, public_action

ShownRow = Annotated[Shown, Meta(title="window")]
ShownReading = Annotated[Shown, Meta(title="reading")]
ShownAction = Annotated[Shown, Meta(title="action")]

_WRITE_S = 15

api = Endpoints()


class Geofences(Struct):
    """The GeoJSON of each lookup that has zones, for a map to draw."""

    lookups: dict[str, Any]


@api.add("GET", "alerts", of_workers=True)
async def alerts(fleet: Fleet, query: AlertListing, now: int) -> AlertPage:
    """Open and recent alerts, each in its latest state. `past` is resolved or matched."""
    return await fleet.alerts.page(query, now)


@api.add("GET", "alerts/{id}", of_workers=True)
async def alert(fleet: Fleet, id: str, now: int) -> ShownAlert:
    """One alert, with the `history` of its records and the `story` of what was done about it."""
    return await fleet.alerts.one(id, now)


@api.add("GET", "alerts/{id}/explanation")
async def explanation(fleet: Fleet, id: str, now: int) -> Explanation:
    """Why an alert fired, as `headwater explain` tells it."""
    history = (await fleet.alerts.one(id, now))["history"]
    explained = await fleet.explainer.explain(history)
    return replace(explained, story=await fleet.alerts.story(history, now))


@api.add("POST", "alerts/{id}/ack")
async def acknowledge(fleet: Fleet, id: str, body: Handling, now: int) -> ShownAction:
    """Acknowledge an alert."""
    ack = new_ack(id, body, now)
    severity = (await fleet.alerts.one(id, now, exact=True))["severity"]
    return await _write(fleet, replace(ack, severity=severity))


@api.add("DELETE", "alerts/{id}/ack")
async def unacknowledge(fleet: Fleet, id: str, query: Withdrawing) -> ShownAction:
    """Take an acknowledgement back."""
    return await _withdraw(fleet, ack_id(id), "acknowledgement", query)


@api.add("GET", "mutes")
async def mutes(fleet: Fleet, now: int) -> Page[ShownAction]:
    """The mutes that are in force or yet to start, newest first."""
    found = sorted((await fleet.alerts.actions()).mutes(now), key=lambda m: (-m.time, m.id))
    return _whole(list(map(public_action, found)))


@api.add("POST", "mutes")
async def mute(fleet: Fleet, body: Muting, now: int) -> ShownAction:
    """Mute by rule, key or labels. This replaces a mute with the same scope and start."""
    return await _write(fleet, new_mute(fleet.config.rules, body, now))


@api.add("DELETE", "mutes/{id}")
async def unmute(fleet: Fleet, id: str, query: Withdrawing) -> ShownAction:
    """End a mute."""
    return await _withdraw(fleet, id, "mute", query)


@api.add("GET", "activity", of_workers=True)
async def activity(fleet: Fleet, now: int) -> Page[Minute]:
    """How many alerts were raised in each of the last 30 minutes."""
    return _whole(await fleet.alerts.activity(now))


@api.add("GET", "windows", of_workers=True)
async def window_rules(fleet: Fleet) -> Page[RulePart]:
    """The rules that have windows."""
    return _whole([rule for rule in fleet.pipeline.rules if rule.window])


@api.add("GET", "windows/{rule}", of_workers=True)
async def windows(fleet: Fleet, rule: str, query: WindowListing) -> Page[ShownRow]:
    """A rule's open and recent rows, key by key and newest first. `total` counts the keys."""
    return await fleet.windows.page(rule, query)


@api.add("GET", "windows/{rule}/{key}", of_workers=True)
async def windows_of_key(fleet: Fleet, rule: str, key: str, query: KeyListing) -> Page[ShownRow]:
    """One key's open and recent rows, newest first."""
    return await fleet.windows.of_key(rule, key, query)


@api.add("GET", "devices", of_workers=True)
async def feeds(fleet: Fleet) -> Page[FeedPart]:
    """The feeds."""
    return _whole(fleet.pipeline.feeds)


@api.add("GET", "devices/{feed}", of_workers=True)
async def devices(fleet: Fleet, feed: str, query: DeviceListing) -> Page[ShownReading]:
    """The last reading that each of a feed's devices sent."""
    return await fleet.devices.page(feed, query)


@api.add("GET", "devices/{feed}/{key}", of_workers=True)
async def device(fleet: Fleet, feed: str, key: str) -> ShownReading:
    """The last reading that one device sent."""
    return await fleet.devices.one(feed, key)


@api.add("GET", "readings/{feed}/{key}", of_workers=True)
async def readings(
    fleet: Fleet, feed: str, key: str, query: TimeRange, now: int
) -> Page[ShownReading]:
    """One device's readings, last to arrive first. An empty page may still have a `next`."""
    return await fleet.readings(feed, key, query, now)


@api.add("GET", "charts/{rule}/{key}", of_workers=True)
async def chart(fleet: Fleet, rule: str, key: str, query: TimeRange, now: int) -> Page[Sample]:
    """The values that a rule compares for one key, and their limits, paged like readings."""
    return await fleet.samples(rule, key, query, now)


@api.add("GET", "map/{feed}", of_workers=True)
async def positions(fleet: Fleet, feed: str, query: MapQuery) -> MapView:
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
    return Geofences(found)


@api.add("GET", "status")
async def status(fleet: Fleet, now: int) -> Status:
    """The health of workers and edges, and the ledger."""
    return await fleet.health.status(now)


@api.add("GET", "pipeline")
async def pipeline(fleet: Fleet) -> Pipeline:
    """The sources, feeds, rules and sinks in this worker's config."""
    return fleet.pipeline


@api.add("GET", "openapi.json")
async def openapi(fleet: Fleet) -> dict[str, Any]:
    """This description."""
    return describe_api(api)


def routes(fleet: Fleet) -> list[web.RouteDef]:
    return [endpoint.route(fleet) for endpoint in api]


def _whole(items: list[Any]) -> Page[Any]:
    return Page(items, len(items), None)


async def _write(fleet: Fleet, action: Action) -> Shown:
    await asyncio.wait_for(write_actions(fleet.config, [action]), _WRITE_S)
    await fleet.alerts.actions()
    return public_action(action)


async def _withdraw(fleet: Fleet, action_id: str, kind: str, asked: Withdrawing) -> Shown:
    actions = await fleet.alerts.actions()
    if (action := actions.get(action_id)) is None:
        raise NotFound(f"there is no such {kind}")
    ids = actions.stored_ids(action.id)
    await asyncio.wait_for(withdraw_actions(fleet.config, ids, asked.by, asked.why), _WRITE_S)
    await fleet.alerts.actions()
    return public_action(action)
