"""The rules as they were at another time, and parts of them."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from app.project import Project
from clients.kafka.reader import open_reader
from models.config import Config
from models.config.document import Document
from models.config.loader import Role, load_document
from models.history import DEPLOYMENT, Deployment
from models.topics import Topics
from models.versioned import UnreadableRecord
from rules.ruleset import RuleSet


async def read_deployments(config: Config) -> list[Deployment]:
    """Oldest first."""
    async with open_reader(config.kafka) as reader:
        stored = await reader.table(Topics(config).configs.name)
    deployments = []
    for value in stored.values():
        with suppress(UnreadableRecord):
            deployments.append(DEPLOYMENT.decode(value))
    return deployments


def in_force(deployments: Sequence[Deployment], start: int, end: int | None) -> list[Deployment]:
    """Those that ran at some time from `start` to `end`. The first stands for all before it."""
    first = max((n for n, each in enumerate(deployments) if each.time <= start), default=0)
    later = (each for each in deployments[first + 1 :] if end is None or each.time <= end)
    return [*deployments[first : first + 1], *later]


def config_then(project: Project, deployment: Deployment) -> Config:
    """Raises ConfigError if those rules read a variable that is not set here."""
    tree = {"rules": deployment.rules, "schedules": deployment.schedules}
    then = load_document(Document(project.loaded.document.file, tree, {}), Role.OFFLINE).config
    return project.config.model_copy(update={"rules": then.rules, "schedules": then.schedules})


def with_rules(project: Project, config: Config, names: Collection[str]) -> Project:
    """The project with only these rules of `config`, and those that feed them."""
    needed = lineage(config, names)
    rules = {name: rule for name, rule in config.rules.items() if name in needed}
    config = config.model_copy(update={"rules": rules})
    feeds = project.feeds
    ruleset = RuleSet(config, feeds.shapes, feeds.functions, feeds.enriched)
    return replace(project, loaded=replace(project.loaded, config=config), rules=ruleset)


def lineage(config: Config, names: Collection[str]) -> set[str]:
    """These rules, and all that feed them."""
    found: set[str] = set()
    waiting = set(names) & config.rules.keys()
    while waiting:
        found.add(name := waiting.pop())
        waiting |= (config.rules.keys() & config.rules[name].from_) - config.feeds.keys() - found
    return found


def meaning(config: Config, name: str) -> dict[str, Any]:
    """Equal for two configs whose rule of this name makes the same of the same readings."""
    rules = {each: config.rules[each] for each in lineage(config, [name])}
    return {
        each: (
            rule.model_dump(exclude={"topic"}),
            "forget_after" in rule.model_fields_set,
            config.schedules.get(rule.during or ""),
        )
        for each, rule in rules.items()
    }
