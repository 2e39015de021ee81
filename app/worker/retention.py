"""Gives the topics a changed `kafka.retention`."""

import asyncio
import logging
from collections.abc import Mapping

from msgspec.structs import replace

from agents.runtime.app import App
from agents.runtime.failures import describe
from app.changes.retention import plan_retention
from clients.kafka import OUTAGE
from clients.kafka.layout import read_layout
from clients.kafka.topic_settings import set_retention
from models.faults import UserError
from models.layout import KNOWN_TOPIC, topic_key
from models.problems import CONFIG_REFUSED, Problem
from models.times import format_duration, now_ms

log = logging.getLogger("headwater")

_SCOPE = "retention"
_RETRY_S = 5


async def apply_retention(app: App) -> None:
    """Once, when this worker's config has turned out to be the one that runs."""
    while not app.prepared.is_set() or any(stage.problem for stage in app.stages.values()):
        await asyncio.sleep(0.5)
    said = None
    while why := await _try(app):
        if why != said:
            log.warning("kafka.retention is not in force: %s", said := why)
        app.shared.reporter.hold(_SCOPE, [_not_in_force(why)])
        await asyncio.sleep(_RETRY_S)
    app.shared.reporter.hold(_SCOPE, [])


async def _try(app: App) -> str | None:
    """What is in the way, if anything."""
    config = app.shared.config
    try:
        plan = await plan_retention(config, now_ms())
        # Both values are ours meanwhile, so that a crash leaves none that looks set by hand.
        await _store(app, {t: sorted({now, plan.wanted}) for t, now in plan.ours.items()})
        if plan.by_hand:
            log.info("kafka.retention is not applied to %s, set by hand", ", ".join(plan.by_hand))
        if plan.due:
            await set_retention(config.kafka, plan.due, plan.wanted)
            log.info("%s now keep %s", ", ".join(plan.due), format_duration(plan.wanted))
            await _store(app, {topic: [plan.wanted] for topic in plan.due})
    except (*OUTAGE, UserError) as error:
        return describe(error)
    waits = (f"{who} has yet to read what {topic} would lose" for topic, who in plan.unread.items())
    return next(waits, None)


async def _store(app: App, values: Mapping[str, list[int]]) -> None:
    known, layout = (await read_layout(app.shared.config)).topics, app.own_topics.layout.name
    for topic in values.keys() & known.keys():
        if known[topic].retention != values[topic]:
            piece = KNOWN_TOPIC.encode(replace(known[topic], retention=values[topic]))
            await app.producer.send_and_wait(layout, topic_key(topic), piece, 0)  # type: ignore[call-arg]


def _not_in_force(why: str) -> Problem:
    return Problem(
        rule=CONFIG_REFUSED,
        key="kafka.retention",
        what=f"kafka.retention is not in force: {why}",
        remedy="it is applied by itself once that is over",
    )
