"""The rules as they were at another time, and parts of them."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from app.compiling import with_only_rules
from app.project import Project
from models.config import Config
from models.config.rules import Rule
from models.config.staleness import feed_limits, stale_after
from models.identities import Identities
from rules.aggregates.calculation import holds_values
from rules.ruleset import RuleSet


def with_rules(
    project: Project, config: Config, names: Collection[str], identities: Identities | None = None
) -> Project:
    """The project with only these rules of `config`, and those that feed them."""
    limits = project.rules.limits if config is project.config else feed_limits(config)
    config = with_only_rules(config, names)
    feeds = project.feeds
    ruleset = RuleSet(config, feeds.shapes, feeds.functions, feeds.enriched, limits)
    ruleset.identify(identities or project.rules.identities)
    return replace(project, loaded=replace(project.loaded, config=config), rules=ruleset)


def definition(config: Config, name: str) -> dict[str, Any]:
    """Equal for two configs whose rule of this name makes the same of the same readings.

    Wording counts here. It does not in the stored `meaning` of rules/digests.py, which says only
    whether the rule's state still holds.
    """
    rules = {each: config.rules[each] for each in config.rule_lineage([name])}
    return {
        each: (
            rule.model_dump(exclude={"topic", "was"}),
            "forget_after" in rule.model_fields_set,
            list(map(config.schedules.get, rule.schedules)),
            [stale_after(config, feed) for feed in rule.from_ if _goes_by_its_feeds(rule)],
        )
        for each, rule in rules.items()
    }


def _goes_by_its_feeds(rule: Rule) -> bool:
    formulas = (rule.compute if rule.window else rule.track).values()
    return rule.stale_after is None and (rule.waits or any(map(holds_values, formulas)))
