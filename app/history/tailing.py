"""What `tail` shows of a feed, a rule or an output topic."""

import asyncio
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from app.changes.deployments import read_identities
from app.cli.outline import Outline
from app.history.extents import Extent, NoHistory, locate
from app.history.ranges import Range
from app.history.streams import outputs, packs
from app.output.progress import Progress
from models.config import Config
from models.config.rules import Rule
from models.faults import UserError, suggest
from models.identities import Identities
from models.outputs import public
from models.system_feed import SYSTEM
from models.topics import Topics

Shown = dict[str, Any]

_OUTPUTS = ("alerts", "windows", "late", "dead")
_RETRY_S = 1


@dataclass(frozen=True, slots=True)
class TailSubject:
    """The topics that `tail` reads, and the feeds, rules and keys that it shows of them."""

    topics: list[str]
    feeds: Collection[str] | None = None  # Given for readings, and only for them.
    rules: Collection[str] = ()  # Empty for any, as are the keys.
    keys: Collection[str] = ()
    with_offsets: bool = False


def subject_of(outline: Outline, name: str, progress: Progress) -> TailSubject:
    """A feed wins over a rule or an output of the same name; NAME.alerts is always the topic."""
    config, feeds, rules = outline.config, outline.entries("feeds"), outline.entries("rules")
    topics, short = Topics(config), name.removeprefix(f"{config.name}.").removeprefix("feed.")
    is_topic = name == f"{config.name}.{short}" and short in _OUTPUTS
    if short in (*feeds, SYSTEM) and not is_topic:
        return TailSubject([topics.readings.name], feeds=[short])
    if name in rules:
        rows = [topics.windows.name] if _may_have_rows(name, rules[name], progress) else []
        return TailSubject([topics.alerts.name, *rows], rules=[name])
    if short in _OUTPUTS:
        return TailSubject([getattr(topics, short).name])
    if short == "readings":
        return TailSubject([topics.readings.name], feeds=list(feeds))
    known = [*feeds, *rules, *_OUTPUTS, "readings", SYSTEM]
    raise UserError(f"there is no feed, rule or output {name!r}; {suggest(name, known)}")


def _may_have_rows(name: str, written: object, progress: Progress) -> bool:
    try:
        rule = Rule.model_validate(written)
    except ValidationError:
        return True  # The workers run it as it was before this edit.
    if (window := rule.window) and (window.sliding or window.last) and not rule.topic:
        progress.note(f"{name} has no `topic`, so Kafka has its alerts but not its rows")
        return False
    return window is not None


async def tail(
    config: Config, subject: TailSubject, span: Range, follow: bool, progress: Progress
) -> AsyncGenerator[list[Shown]]:
    extent = await _locate(config, subject, span, follow, progress)
    identities = await read_identities(config)
    shown = _outputs if subject.feeds is None else _readings
    async with aclosing(shown(config, identities, subject, extent, follow, progress)) as batches:
        async for batch in batches:
            if batch:
                yield batch


async def _locate(
    config: Config, subject: TailSubject, span: Range, follow: bool, progress: Progress
) -> Extent:
    while True:
        try:
            return await locate(config, subject.topics, span, progress)
        except NoHistory:
            if not follow:
                raise
        progress.note(f"waiting for a worker to make {subject.topics[0]}")
        span = replace(span, start=None)
        await asyncio.sleep(_RETRY_S)


async def _readings(
    config: Config,
    identities: Identities,
    subject: TailSubject,
    extent: Extent,
    follow: bool,
    progress: Progress,
) -> AsyncGenerator[list[Shown]]:
    async with aclosing(packs(config.kafka, extent, progress, follow)) as stream:
        async for pack in stream:
            place = {"partition": pack.partition, "offset": pack.offset}
            found = identities.pack(pack.items).readings(subject.feeds or ())
            progress.count += len(found)
            yield [
                public(reading) | place if subject.with_offsets else public(reading)
                for reading in found
                if not subject.keys or reading.key in subject.keys
            ]


async def _outputs(
    config: Config,
    identities: Identities,
    subject: TailSubject,
    extent: Extent,
    follow: bool,
    progress: Progress,
) -> AsyncGenerator[list[Shown]]:
    async with aclosing(outputs(config.kafka, extent, progress, follow)) as stream:
        async for found in stream:
            named = ((it.partition, it.offset, identities.shown(it.shown)) for it in found)
            yield [
                shown | {"partition": partition, "offset": offset}
                if subject.with_offsets
                else shown
                for partition, offset, shown in named
                if not subject.rules or shown.get("rule") in subject.rules
                if not subject.keys or shown.get("key") in subject.keys
            ]
