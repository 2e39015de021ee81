"""A config's rules, checked and compiled once for every engine that runs them."""

import graphlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace

from models.blocks import Block
from models.columns import Column, mapped, rows_where
from models.config import Config
from models.config.rules import Rule
from models.config.staleness import feed_limits
from models.expressions import ExpressionError, key_text, paths_in, split_aggregates
from models.expressions.scope import Functions
from models.faults import ConfigError, Fault, suggest
from models.identities import Identities
from models.outputs import Alert, WindowRow, stable_id
from models.readings import Reading
from models.shapes import Enriched, Shape
from rules.aggregates.calculation import AGGREGATES
from rules.checker import Checker
from rules.inputs import Limit, RuleInput
from rules.kinds import kind_of
from rules.plan import RulePlan
from rules.provenance import origins_of
from rules.schedule import hours_of


class RuleSet:
    """The plans of all a config's rules, in dependency order. Faults raise ConfigError."""

    def __init__(
        self,
        config: Config,
        feed_shapes: Mapping[str, Shape],
        functions: Functions,
        enriched: Mapping[str, Enriched] | None = None,
        limits: Mapping[str, int | None] | None = None,
    ) -> None:
        """`limits` are the feeds' `stale_after`, where `config` has only some of the rules."""
        self.limits = feed_limits(config) if limits is None else limits
        self.functions = functions
        self._config = config
        self._feed_shapes = feed_shapes
        self._enriched = enriched or {}
        self.plans: dict[str, RulePlan] = {}  # Each after the rules that feed it.
        self.warnings: list[Fault] = []
        faults = [fault for name in self._order() for fault in self._compile(name)]
        if faults:
            raise ConfigError(*faults)

        plans = self.plans.values()
        self.warnings += self._idle_limits()
        self.windowed = [plan.name for plan in plans if plan.kind == "window"]
        self.alert_shapes = {plan.name: plan.alert_shape for plan in plans}
        self.shapes = self.alert_shapes | {
            name: self.plans[name].row_shape for name in self.windowed
        }
        self.shared = config.reference_rules  # Those whose rows `latest` steps are given.
        self.feeds_used = {feed for plan in plans for feed in plan.feeds}
        self.expected_lookups = {plan.rule.expect for plan in plans if plan.rule.expect}
        # Those by which silence is counted.
        self.schedules = {
            plan.hours_name: plan.hours for plan in plans if plan.hours and plan.rule.silent_for
        }

        self.identify(Identities.as_written(config))

    def identify(self, identities: Identities) -> None:
        """Before any engine is made of it."""
        self.identities = identities
        self._regrouping: dict[str, dict[str, RulePlan]] = {}  # By feed and group.
        for plan in self.plans.values():
            plan.identify(identities)
            for each in plan.inputs:
                if plan.group and each.makes is Reading:
                    self._regrouping.setdefault(each.name, {})[plan.group] = plan

    def regroup(self, blocks: Iterable[Block]) -> list[tuple[Block, Column]]:
        """Copies for the `by` and `via` rules, each with the texts that pick their partitions."""
        return [
            (copy, mapped(plan.partition_text, copy.keys))
            for block in blocks
            if block.group is None
            for plan in self._regrouping.get(block.feed, {}).values()
            if (copy := _copy_of_block(plan, block))
        ]

    def placement(self, rule: str, key: str) -> tuple[str | None, str]:
        """The `group` of the readings that a rule takes for a key, and their partition text."""
        return self.plans[rule].group, self.plans[rule].partition_text(key)

    def publishes_rows(self, rule: str) -> bool:
        window, topic = self._config.rules[rule].window, self._config.rules[rule].topic
        return window is not None and bool(topic or not (window.sliding or window.last))

    def row_tags(self) -> dict[str, str]:
        """What each shared rule's rows are filed under, which changes with their meaning."""
        tags = {}
        for name in self.shared:
            plan, part = self.plans[name], self.identities.parts.rule.get(name)
            rows = plan.state_name, plan.row_shape, plan.rule.where, part.rekeyed if part else 0
            tags[name] = stable_id(*rows)
        return tags

    def lineage(self, names: Iterable[str]) -> set[str]:
        return self._config.rule_lineage(names)

    def sources_of(self, plan: RulePlan) -> set[str]:
        """Every name that the plan's feeds lead back to, which includes their sources."""
        found: set[str] = set()
        waiting = set(plan.feeds)
        while waiting:
            found.add(name := waiting.pop())
            if name in self._config.feeds:
                waiting |= set(self._config.feeds[name].from_) - found
        return found

    def _idle_limits(self) -> Iterator[Fault]:
        plans = [it for it in self.plans.values() if it.goes_stale and it.rule.stale_after is None]
        limited = {each.name for plan in plans for each in plan.inputs}
        for name, feed in self._config.feeds.items():
            if feed.stale_after and not feed.hold and name not in limited:
                problem = "this has no effect, since the feed has no `hold` and no rule goes by it"
                yield Fault(("feeds", name, "stale_after"), problem, "remove it", warning=True)

    def _order(self) -> list[str]:
        rules = self._config.rules
        sorter = graphlib.TopologicalSorter[str](dict.fromkeys(rules, ()))
        for name, rule in rules.items():
            sorter.add(name, *(n for n in rule.from_ if n in rules and n not in self._feed_shapes))
        try:
            return list(sorter.static_order())
        except graphlib.CycleError as error:
            circle = error.args[1]
            problem = f"rules feed each other in a circle: {' -> '.join(circle)}"
            remedy = "take one of them from a feed"
            raise ConfigError(Fault(("rules", circle[0], "from"), problem, remedy)) from None

    def _compile(self, name: str) -> list[Fault]:
        rule, checker = self._config.rules[name], Checker(name)
        kind = kind_of(name, rule, self._config, checker)
        inputs = [each for n in rule.from_ if (each := self._input(n, rule, checker))]
        if kind and len(inputs) == len(rule.from_):
            hours = hours_of(rule, self._config.schedules)
            self.plans[name] = RulePlan(name, rule, kind, inputs, self.functions, checker, hours)
        self.warnings += checker.warnings
        return checker.faults

    def _input(self, name: str, taker: Rule, checker: Checker) -> RuleInput | None:
        if name in self._feed_shapes:
            shape, enriched = self._feed_shapes[name], self._enriched.get(name, {})
            origins = origins_of(self._config, name)
            feed = self._config.feeds.get(name)
            limit = Limit(self.limits.get(name), bool(feed and feed.stale_after))
            return RuleInput(name, shape, Reading, frozenset({name}), enriched, origins, limit)
        if plan := self.plans.get(name):
            if plan.kind == "window" and not (plan.when and _wants_alerts(taker, plan.row_shape)):
                return RuleInput(name, plan.row_shape, WindowRow, plan.feeds)
            return RuleInput(name, plan.alert_shape, Alert, plan.feeds)
        if name in self._config.sources:
            checker.refuse(
                "from", f"{name!r} is a source", "name a feed that is made from it", name
            )
        elif name not in self._config.rules:
            known = [*self._feed_shapes, *self._config.rules]
            checker.refuse("from", f"unknown feed or rule {name!r}", suggest(name, known), name)
        return None


def copy_for(plan: RulePlan, reading: Reading) -> Reading | None:
    """The reading under the plan's own key, if it has one."""
    key = key_text(plan.by(reading)) if plan.by else reading.key
    if key is None:
        return None
    return replace(reading, key=key, group=plan.group or "", device=reading.key)


def _copy_of_block(plan: RulePlan, block: Block) -> Block | None:
    copy = block.copy()
    copy.group, copy.devices = plan.group, block.keys
    copy.keys = plan.keys_of(block)
    return copy.only(rows_where(copy.keys))


def _wants_alerts(taker: Rule, row: Shape) -> bool:
    """A window rule with `when` makes rows and alerts. Reading a `state` chooses the alerts."""
    if "state" in row:
        return False
    steps = taker.pattern or ()
    texts = [taker.where, taker.by, taker.changed, taker.unusual, *taker.labels.values()]
    texts += [] if isinstance(taker.severity, str) else taker.severity.values()
    texts += [text for step in steps for text in (step.when, step.not_, step.until)]
    texts += [taker.when, taker.clear, *taker.track.values(), *taker.compute.values()]
    if "state" in taker.compute:  # Outside an aggregate, it is then the rule's own value.
        texts = [taker.where, taker.by, *_arguments(taker.compute.values())]
    is_a_step = any(step.step == "state" for step in steps)
    return any(
        path[-1] == "state" if is_a_step else "state" in path
        for text in filter(None, texts)
        for path in paths_in(text)
        if path[0] != "meta"
    )


def _arguments(formulas: Iterable[str]) -> Iterator[str]:
    for formula in formulas:
        with suppress(ExpressionError):  # It is reported when the rule is compiled.
            for call in split_aggregates(formula, AGGREGATES)[1]:
                yield from call.argument_texts
