"""Works out which `latest` steps a rule's rows rest on, and refuses rows that rest on themselves.

A feed may be enriched from a rule that reads it, so a circle of names proves nothing. What counts
is the fields: those that the rule sums, filters and groups by, and those that decide which readings
the feed has, and their keys.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from feeds.enrich.references import StepName
from feeds.feedset import FeedSet
from feeds.plans.plan import FeedPlan
from models.expressions import Expression
from models.faults import ConfigError, Fault
from models.outputs import Alert
from models.readings import Reading
from rules.ruleset import RuleSet


@dataclass(slots=True)
class _Reliance:
    """The steps, among those that name a rule, on which one feed rests."""

    readings: set[StepName] = field(default_factory=set)  # Which it has, and their keys.
    fields: dict[str, set[StepName]] = field(default_factory=dict)  # By dotted path.

    def of_paths(self, paths: Iterable[str]) -> set[StepName]:
        return {
            step
            for path in paths
            for known, steps in self.fields.items()
            if f"{path}.".startswith(f"{known}.") or known.startswith(f"{path}.")
            for step in steps
        }

    def of(self, *expressions: Expression | None) -> set[StepName]:
        return self.of_paths(path for each in expressions if each for path in each.paths)


def rules_in_rounds(feeds: FeedSet, rules: RuleSet) -> list[set[str]]:
    """The rules that `latest` names, each in a round after those that its rows rest on."""
    known: dict[str, _Reliance] = {}
    for name, plan in feeds.plans.items():
        known[name] = _reliance_of(plan, known)
    beneath = {name: _beneath(rules, name, known) for name in sorted(feeds.reference_rules)}

    def rule_of(step: StepName) -> str:
        return feeds.config.feeds[step[0]].enrich[step[1]].latest or ""

    sorter = TopologicalSorter({name: set(map(rule_of, it)) for name, it in beneath.items()})
    try:
        sorter.prepare()
    except CycleError as error:
        circle = error.args[1]
        step = min(each for each in beneath[circle[1]] if rule_of(each) == circle[0])
        raise ConfigError(_feedback(step, circle)) from None
    rounds = []
    while ready := sorter.get_ready():
        rounds.append(set(ready))
        sorter.done(*ready)
    return rounds


def _reliance_of(plan: FeedPlan, known: dict[str, _Reliance]) -> _Reliance:
    own = _Reliance()
    for parent in map(known.__getitem__, plan.parents):
        own.readings |= parent.readings
        for path, steps in parent.fields.items():
            own.fields[path] = own.fields.get(path, set()) | steps
    whole_reading = own.of_paths(plan.incoming)
    for step in plan.steps:
        found = own.of(*step.inputs)
        if step.rule:
            found.add((plan.name, step.name))
        elif other := known.get(step.config.reference_feed or ""):
            found |= other.readings | other.of_paths(step.position)
            own.fields |= {f"{step.name}.{kept}": other.of_paths([kept]) for kept in step.kept}
        own.fields[step.name] = found
    for name, expression in plan.computed.items():
        found = own.of(expression)
        own.fields = {p: it for p, it in own.fields.items() if not p.startswith(f"{name}.")}
        own.fields[name] = found
    own.readings |= own.of(plan.key, plan.where, *plan.unique_values)
    if plan.unique and not plan.unique_values:
        own.readings |= whole_reading
    own.fields = {p: it for p, it in own.fields.items() if p.partition(".")[0] in plan.shape}
    return own


def _beneath(
    rules: RuleSet, name: str, known: dict[str, _Reliance], for_alerts: bool = False
) -> set[StepName]:
    """The steps that a rule's rows rest on, or else its alerts."""
    plan, found = rules.plans[name], set[StepName]()
    paths = plan.paths if for_alerts else plan.summed_paths
    for each in plan.inputs:
        if each.makes is not Reading:
            found |= _beneath(rules, each.name, known, each.makes is Alert)
        elif feed := known.get(each.name):
            owners = {"prev", each.name} - each.shape.keys()
            parts = (path.partition(".") for path in paths)
            read = [rest if head in owners else head + dot + rest for head, dot, rest in parts]
            found |= feed.readings | feed.of_paths(each.shape if "" in read else read)
    return found


def _feedback(step: StepName, circle: list[str]) -> Fault:
    feed, name = step
    through = f", through {', '.join(map(repr, circle[1:-1]))}" if circle[2:] else ""
    return Fault(
        ("feeds", feed, "enrich", name, "latest"),
        f"the rows of {circle[0]!r} rest on this step{through}, so each would need the other first",
        f"keep {name!r} out of the rule's `compute`, `by` and `where`, and out of its feed's "
        f"`key`, `where` and `unique`; use it in a second rule, or in a feed with `from: {feed}`",
    )
