"""Since when NAME.readings has held what a rule needs, where the rule needs it.

A rule with `by` or `via` takes copies of readings, which the route stage stores in its own key's
partition. From before the rule had that key, before its feed had today's key, or before the
partitions were as many, there are none. Such history is regrouped: see `rules/arrivals.py`.
"""

from collections.abc import Callable, Collection, Sequence, Set
from itertools import takewhile

from models.expressions import Expression
from models.history import Deployment, RulePart
from models.readings import Reading
from rules.plan import RulePlan
from rules.rebuilding.reach import inputs_whole_from
from rules.ruleset import RuleSet
from rules.state import NEVER


def served_since(rules: RuleSet, name: str, history: Sequence[Deployment]) -> int:
    """The index of the first deployment from which all have served. With none, their number."""
    plan, partitions = rules.plans[name], history[-1].partitions if history else 0
    serving = takewhile(lambda it: _serves(it, partitions, plan, rules), reversed(history))
    return len(history) - len(list(serving))


def forwarded_from(
    rules: RuleSet, rebuilt: Collection[str], history: Sequence[Deployment], partition: int
) -> dict[tuple[str, str | None], int]:
    """By rule and group, the offset before which the rules that it feeds need no forwards."""
    found: dict[tuple[str, str | None], int] = {}
    for name, plan in rules.plans.items():
        served = served_since(rules, name, history) if name in rebuilt else 0
        offset = history[served].start_in(partition) if served else 0
        for each in (each for each in plan.inputs if each.name in plan.upstream):
            group = each.name, plan.forwarded_as(each.makes)
            found[group] = min(offset, found.get(group, offset))
    return found


def lacking_until(rules: RuleSet, name: str, lost: Collection[str], served_at: int) -> int:
    """Before when stored readings lack what a rule sums. `lost` feeds begin at `served_at`."""
    has_lost = not rules.plans[name].feeds.isdisjoint(lost)
    time = max(_added_at(rules, name, _summed), served_at if has_lost else NEVER)
    return inputs_whole_from(rules, name, time)


def unjudged_until(rules: RuleSet, name: str) -> int:
    """Before when stored readings lack what a rule's `when` or `clear` rests on."""
    return _added_at(rules, name, lambda plan: _summed(plan) | _paths_in(plan.when, plan.clear))


def unseen_until(rules: RuleSet, name: str) -> int:
    """Before when stored readings lack what picks a rule's readings, or gives their keys."""
    return _added_at(rules, name, lambda plan: _paths_in(plan.where, plan.by_expression))


def _added_at(rules: RuleSet, name: str, read: Callable[[RulePlan], Set[str]]) -> int:
    """When a feed gained the newest of the fields that a rule, or one that feeds it, so reads."""
    times, feeds = [NEVER], rules.identities.parts.feed
    for plan in map(rules.plans.__getitem__, rules.lineage([name])):
        names = {name for path in read(plan) for name in path.split(".")}
        for each in (each for each in plan.inputs if each.makes is Reading and each.name in feeds):
            fields = feeds[each.name].fields.items()
            times += (time for path, time in fields if time and names.issuperset(path.split(".")))
    return max(times)


def _summed(plan: RulePlan) -> frozenset[str]:
    return plan.summed | plan.summed_paths


def _paths_in(*expressions: Expression | None) -> set[str]:
    return {path for each in expressions if each for path in each.paths}


def _serves(then: Deployment, partitions: int, plan: RulePlan, rules: RuleSet) -> bool:
    today = rules.identities.parts
    part: RulePart = today.rule[plan.name]
    if then.partitions not in (partitions, 0):
        return False
    if then.parts is None:  # Format version 1 did not say.
        return not part.copies
    keyings = {feed.id: feed.keying for feed in then.parts.feed.values()}
    feeds = [feed for name in plan.feeds if (feed := today.feed.get(name))]
    if feeds and not any(feed.id in keyings for feed in feeds):
        return True
    copies = {copy for rule in then.parts.rule.values() for copy in rule.copies}
    same_keys = all(keyings.get(feed.id, feed.keying) == feed.keying for feed in feeds)
    return same_keys and copies.issuperset(part.copies)
