"""The API of alerts, acknowledgements and mutes."""

import asyncio
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from app.analysis.explain.explanation import Explanation
from app.dashboard.api.endpoints import api
from app.dashboard.store.errors import BadRequest, NotFound
from app.dashboard.views.alert_filters import ActivityQuery, AlertListing
from app.dashboard.views.alerts import ActivityStep, AlertPage, IncidentRow, ShownAlert
from app.dashboard.views.fleet import Fleet
from app.dashboard.views.handling import (
    MOST_AT_ONCE,
    Bulk,
    Handling,
    MuteFilter,
    Muting,
    Unmuting,
    Withdrawing,
    could_cover,
    new_ack,
    new_mute,
)
from app.dashboard.views.kinship import rules_about
from app.dashboard.views.paging import Page, Shown, whole
from app.dashboard.views.series import Download
from clients.actions import withdraw_actions, write_actions
from models.actions import Action, Mute, NarrowMute, ack_id, public_action

ShownAction = Annotated[Shown, Meta(title="action")]

_WRITE_S = 15


class Reach(Struct):
    """The open alerts that some mutes cover. Ending them `lifts` those that no other covers."""

    covers: int
    lifts: int
    items: list[ShownAlert]  # The newest 100 of those.


class MutePreview(Reach):
    """The same, for one mute."""

    mute: ShownAction


@api.add("GET", "alerts", of_workers=True)
async def alerts(fleet: Fleet, query: AlertListing, now: int) -> AlertPage | Download:
    """Alerts, each in its latest state. `past` is resolved or matched."""
    if query.format == "csv":
        return fleet.alerts.download(query, now)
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


@api.add("GET", "activity", of_workers=True)
async def activity(fleet: Fleet, query: ActivityQuery, now: int) -> Page[ActivityStep]:
    """How many alerts were raised in each step of a period. By default, in the last 30 minutes."""
    return whole(await fleet.alerts.activity(query, now))


@api.add("POST", "alerts/{id}/ack")
async def acknowledge(fleet: Fleet, id: str, body: Handling, now: int) -> ShownAction:
    """Acknowledge an alert."""
    asked = Bulk(ids=[id], by=body.by, why=body.why, until=body.until)
    return (await acknowledge_many(fleet, asked, now)).items[0]


@api.add("DELETE", "alerts/{id}/ack")
async def unacknowledge(fleet: Fleet, id: str, query: Withdrawing) -> ShownAction:
    """Take an acknowledgement back."""
    return await _withdraw(fleet, ack_id(id), "acknowledgement", query)


@api.add("POST", "acks")
async def acknowledge_many(fleet: Fleet, body: Bulk, now: int) -> Page[ShownAction]:
    """Acknowledge many alerts, or none if an id is unknown."""
    ack, chosen = new_ack("", body, now), await _chosen(fleet, body, now)
    return await _write(fleet, [replace(ack, alert=it.id, severity=it.severity) for it in chosen])


@api.add("GET", "mutes")
async def mutes(fleet: Fleet, query: MuteFilter, now: int) -> Page[ShownAction]:
    """The mutes that are in force or yet to start, newest first."""
    rules = None if query.rule is None else {query.rule}
    if query.feed is not None:
        about = set(rules_about(fleet.project, query.feed, by_device=True))
        rules = about if rules is None else rules & about
    standing = (await fleet.alerts.actions()).mutes(now)
    found = [it for it in standing if could_cover(it, rules, query.key)]
    found.sort(key=lambda it: (-it.time, it.rule or "", it.key or "", it.id))
    return whole(list(map(public_action, found)))


@api.add("POST", "mutes")
async def mute(fleet: Fleet, body: Muting, now: int) -> ShownAction:
    """Mute by rule, key or labels. This replaces a mute with the same scope and start."""
    return (await _write(fleet, [await _new_mute(fleet, body, now)])).items[0]


@api.add("POST", "mutes/batch")
async def mute_many(fleet: Fleet, body: Bulk, now: int) -> Page[ShownAction]:
    """Mute each of many alerts by its exact rule and key, or none if an id is unknown."""
    ack, chosen = new_ack("", body, now), await _chosen(fleet, body, now)
    made = Mute(by=ack.by, why=ack.why, time=now, until=ack.until)
    scopes = dict.fromkeys((it.rule, it.key) for it in chosen)
    return await _write(fleet, [replace(made, rule=rule, key=key) for rule, key in scopes])


@api.add("POST", "mutes/preview")
async def preview_mute(fleet: Fleet, body: Muting, now: int) -> MutePreview:
    """The open alerts that a mute would cover. It makes none, and `by` may be empty."""
    made = await _new_mute(fleet, replace(body, by=body.by.strip() or "?"), now)
    return MutePreview(*await fleet.alerts.under([_begun(made)], now), public_action(made))


@api.add("POST", "mutes/{id}/preview")
async def preview_unmute(fleet: Fleet, id: str, now: int) -> MutePreview:
    """The open alerts that ending a mute would lift. It ends nothing."""
    if not isinstance(found := (await fleet.alerts.actions()).get(id), Mute):
        raise NotFound("there is no such mute")
    covers, lifts, items = await fleet.alerts.under([_begun(found)], now)
    if not found.in_force(now):
        lifts, items = 0, []
    return MutePreview(covers, lifts, items, public_action(found))


@api.add("DELETE", "mutes/{id}")
async def unmute(fleet: Fleet, id: str, query: Withdrawing) -> ShownAction:
    """End a mute."""
    return await _withdraw(fleet, id, "mute", query)


@api.add("POST", "unmutes")
async def unmute_many(fleet: Fleet, body: Unmuting, now: int) -> Page[ShownAction]:
    """End many mutes. Gives those that were still standing."""
    found, actions = await _standing(fleet, body.ids, now), await fleet.alerts.actions()
    ids = [stored for it in found for stored in actions.stored_ids(it.id)]
    await asyncio.wait_for(withdraw_actions(fleet.config, ids, body.by, body.why), _WRITE_S)
    return whole(list(map(public_action, found)))


@api.add("POST", "unmutes/preview")
async def preview_unmute_many(fleet: Fleet, body: Unmuting, now: int) -> Reach:
    """The open alerts that ending many mutes together would lift. It ends nothing."""
    return Reach(*await fleet.alerts.under(await _standing(fleet, body.ids, now), now))


async def _new_mute(fleet: Fleet, asked: Muting, now: int) -> Mute:
    await fleet.mute_labels.check(made := new_mute(fleet.config.rules, asked, now), now)
    return made


async def _standing(fleet: Fleet, ids: Sequence[str], now: int) -> list[Mute]:
    wanted = set(ids)
    return [it for it in (await fleet.alerts.actions()).mutes(now) if it.id in wanted]


def _begun(mute: Mute) -> Mute:
    """A planned mute as it will be once it has started."""
    return replace(mute, start=None) if isinstance(mute, NarrowMute) else mute


async def _chosen(fleet: Fleet, asked: Bulk, now: int) -> list[IncidentRow]:
    if (asked.ids is None) == (asked.filter is None):
        raise BadRequest("give either `ids` or `filter`")
    if asked.filter is None:
        return await fleet.alerts.named(asked.ids or ())
    if len(found := await fleet.alerts.matching(asked.filter, now)) > MOST_AT_ONCE:
        remedy = "narrow the filter, or make one mute for their rule or label"
        raise BadRequest(f"{len(found):,} alerts match, which is over {MOST_AT_ONCE:,}; {remedy}")
    return found


async def _write(fleet: Fleet, actions: Sequence[Action]) -> Page[Shown]:
    await asyncio.wait_for(write_actions(fleet.config, actions), _WRITE_S)
    return whole(list(map(public_action, actions)))


async def _withdraw(fleet: Fleet, action_id: str, kind: str, asked: Withdrawing) -> Shown:
    actions = await fleet.alerts.actions()
    if (action := actions.get(action_id)) is None:
        raise NotFound(f"there is no such {kind}")
    ids = actions.stored_ids(action.id)
    await asyncio.wait_for(withdraw_actions(fleet.config, ids, asked.by, asked.why), _WRITE_S)
    return public_action(action)
