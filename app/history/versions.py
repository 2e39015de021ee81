"""The rules as they were at another time, and parts of them."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from app.compiling import lineage, with_only_rules
from app.project import Project
from models.config import Config
from models.identities import Identities
from rules.ruleset import RuleSet


def with_rules(
    project: Project, config: Config, names: Collection[str], identities: Identities | None = None
) -> Project:
    """The project with only these rules of `config`, and those that feed them."""
    config = with_only_rules(config, names)
    feeds = project.feeds
    ruleset = RuleSet(config, feeds.shapes, feeds.functions, feeds.enriched)
    ruleset.identify(identities or project.rules.identities)
    return replace(project, loaded=replace(project.loaded, config=config), rules=ruleset)


def meaning(config: Config, name: str) -> dict[str, Any]:
    """Equal for two configs whose rule of this name makes the same of the same readings."""
    rules = {each: config.rules[each] for each in lineage(config, [name])}
    return {
        each: (
            rule.model_dump(exclude={"topic", "was"}),
            "forget_after" in rule.model_fields_set,
            list(map(config.schedules.get, rule.schedules)),
        )
        for each, rule in rules.items()
    }
