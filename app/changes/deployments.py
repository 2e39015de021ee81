"""Reads the deployments in NAME.configs, and converts those of format version 1."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from app.changes.parts import Succession
from app.project import Project
from clients.kafka import existing_topics
from clients.kafka.layout import stage_topics
from clients.kafka.reader import open_reader
from models.config import Config
from models.config.document import Document
from models.config.loader import Role, load_document
from models.config.staleness import with_written_limits
from models.faults import ConfigError
from models.history import DEPLOYMENT, KINDS, Deployment, Part, Parts, RulePart
from models.identities import Identities
from models.topics import Topics
from models.versioned import UnreadableRecord
from rules.ruleset import RuleSet


async def read_deployments(config: Config) -> list[Deployment]:
    """Oldest first, as they are stored."""
    async with open_reader(config.kafka) as reader:
        partitions = await reader.partitions(Topics(config).configs.name)
        # The end of a repartition can be seen a moment before the deployment that came with it.
        stored = await reader.table_in(partitions, await reader.log_ends(partitions))
    found: list[Deployment] = []
    for value in stored.values():
        with suppress(UnreadableRecord):
            deployment, last = DEPLOYMENT.decode(value), found[-1].number if found else 0
            if deployment.number > last or not last:
                found.append(deployment)
    return found


async def read_identities(config: Config) -> Identities:
    """Those of the running config, for a command that compiles none."""
    deployments = await read_deployments(config)
    return Identities(deployments[-1].parts if deployments else None)


async def read_history(project: Project) -> list[Deployment]:
    """The last has its parts. If it is of format version 1, its number is 0 until it is stored."""
    deployments = await read_deployments(project.config)
    if deployments and deployments[-1].parts is None:
        last = deployments.pop()
        async with open_reader(project.config.kafka) as reader:
            partitions = await reader.partitions(Topics(project.config).readings.name)
            starts = await reader.at_time(partitions, last.time) if deployments else {}
        offsets = [starts.get(tp, 0) for tp in sorted(partitions)]
        parts = await asyncio.to_thread(_parts_of_version_1, project, last)
        if not project.loaded.goes_by(last.fingerprint):
            parts.sink = await _sinks_of_version_1(project.config, parts.sink)
        deployments.append(
            msgspec.structs.replace(last, partitions=len(offsets), offsets=offsets, parts=parts)
        )
    return deployments


def in_force(deployments: Sequence[Deployment], start: int, end: int | None) -> list[Deployment]:
    """Those that ran at some time from `start` to `end`. The first stands for all before it."""
    first = max((n for n, each in enumerate(deployments) if each.time <= start), default=0)
    later = (each for each in deployments[first + 1 :] if end is None or each.time <= end)
    return [*deployments[first : first + 1], *later]


def config_then(project: Project, deployment: Deployment) -> Config:
    """Today's config with the rules of that time, all under today's names.

    Raises ConfigError if those rules read a variable that is not set here.
    """
    tree = {"rules": deployment.rules, "schedules": deployment.schedules}
    then = load_document(Document(project.loaded.document.file, tree, {}), Role.OFFLINE).config
    renamed = project.rules.identities.renamed
    today = renamed["rule"] | renamed["feed"]
    rules = {
        renamed["rule"].get(name, name): rule.model_copy(
            update={"from_": [today.get(each, each) for each in rule.from_]}
        )
        for name, rule in then.rules.items()
    }
    limits = {renamed["feed"].get(name, name): it for name, it in deployment.stale_after.items()}
    config = with_written_limits(project.config, limits)
    return config.model_copy(update={"rules": rules, "schedules": then.schedules})


async def _sinks_of_version_1(config: Config, today: dict[str, Part]) -> dict[str, Part]:
    """Each that ever ran has left its state topic."""
    topics = stage_topics(config, await existing_topics(config.kafka))
    stages = (topic.removeprefix(f"{config.name}.").removesuffix("-state") for topic in topics)
    ids = (stage.removeprefix("sink-") for stage in stages if stage.startswith("sink-"))
    return {id_: today.get(id_, Part(id=id_)) for id_ in ids}


def _parts_of_version_1(project: Project, deployment: Deployment) -> Parts:
    """It stored the rules alone. The rest is taken to have been as it is now, but for `was`."""
    feeds, loaded = project.feeds, project.loaded
    parts = Succession(project, None, deployment.time).parts
    if loaded.goes_by(deployment.fingerprint):
        return parts
    try:
        config = config_then(project, deployment)
        was = {name: rule.was for name, rule in project.config.rules.items()}
        as_today = {n: it.model_copy(update={"was": was.get(n)}) for n, it in config.rules.items()}
        config = config.model_copy(update={"rules": as_today})
        rules = RuleSet(config, feeds.shapes, feeds.functions, feeds.enriched)
        then = replace(project, loaded=replace(loaded, config=config), rules=rules)
        parts = Succession(then, None, deployment.time).parts
    except ConfigError:
        parts.rule = {name: RulePart(id=name) for name in deployment.rules}
    then_parts = Parts()
    for kind in KINDS:
        for part in parts.of(kind).values():
            then_parts.of(kind)[part.id] = msgspec.structs.replace(part, former={})
    for feed in then_parts.feed.values():
        feed.shape = ""
    return then_parts
