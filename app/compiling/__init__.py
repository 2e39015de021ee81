"""Compiles a config's feeds and rules, where a feed may need the types of a rule's rows."""

from collections.abc import Collection
from typing import NamedTuple

from app.compiling.feedback import rules_in_rounds
from feeds.enrich.rows import row_shape
from feeds.feedset import FeedSet
from models.config import Config
from models.config.staleness import feed_limits
from models.extensions import Extensions
from models.shapes import Shape
from rules.ruleset import RuleSet


class Compiled(NamedTuple):
    """A config's feeds and rules, which agree on every type."""

    feeds: FeedSet
    rules: RuleSet
    # The rules that `latest` names. The rows of each round rest only on those of earlier rounds.
    rounds: list[set[str]]


def compile_config(
    config: Config, extensions: Extensions, only: Collection[str] | None = None
) -> Compiled:
    """Raises ConfigError. With `only`, just those rules, as they would be among all."""
    feeds, rounds = FeedSet(config, extensions), []
    if feeds.reference_rules:
        rounds = rules_in_rounds(feeds, _only(feeds, feeds.reference_rules))
    shapes: dict[str, Shape] = {}
    for names in rounds:
        plans = _only(feeds, names).plans
        shapes |= {name: row_shape(plans[name].summaries.calculation.shape) for name in names}
        feeds = FeedSet(config, extensions, shapes)
    running = config if only is None else with_only_rules(config, only)
    rules = RuleSet(running, feeds.shapes, feeds.functions, feeds.enriched, feed_limits(config))
    return Compiled(feeds, rules, rounds)


def with_only_rules(config: Config, names: Collection[str]) -> Config:
    """A copy with these rules, and those that feed them."""
    needed = config.rule_lineage(names)
    rules = {name: rule for name, rule in config.rules.items() if name in needed}
    return config.model_copy(update={"rules": rules})


def _only(feeds: FeedSet, names: Collection[str]) -> RuleSet:
    config = with_only_rules(feeds.config, names)
    return RuleSet(config, feeds.shapes, feeds.functions, feeds.enriched)
