"""A project as the installation knows it, so that history gives the ids that the live run gave."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from app.changes.deployments import read_history
from app.changes.parts import Succession
from app.project import Project
from clients.kafka.reader import open_reader
from models.history import ALIAS, Alias, Deployment
from models.identities import Identities
from models.times import now_ms
from models.topics import Topics
from models.versioned import UnreadableRecord
from rules.ruleset import RuleSet


async def identified(*projects: Project) -> tuple[list[Project], list[Deployment]]:
    """Copies with identities, and the deployments. The first says where the installation is."""
    copies = [await asyncio.to_thread(_copy, project) for project in projects]
    history, aliases = await read_history(copies[0]), await read_aliases(copies[0])
    for copy in copies:
        parts = Succession(copy, history[-1] if history else None, now_ms()).parts
        copy.rules.identify(Identities(parts, aliases))
    return copies, history


async def read_aliases(project: Project, until: int | None = None) -> dict[str, str]:
    """Those of every edit, or of those up to the deployment with this number."""
    async with open_reader(project.config.kafka) as reader:
        stored = await reader.table(Topics(project.config).aliases.name)
    aliases: list[Alias] = []
    for value in stored.values():
        with suppress(UnreadableRecord):
            aliases.append(ALIAS.decode(value))
    return {it.own: it.kept for it in aliases if until is None or it.edited <= until}


def _copy(project: Project) -> Project:
    feeds = project.feeds
    rules = RuleSet(
        project.config, feeds.shapes, feeds.functions, feeds.enriched, project.rules.limits
    )
    return replace(project, rules=rules)
