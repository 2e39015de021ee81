"""Since when NAME.readings has held what a rule needs, where the rule needs it.

A rule with `by` or `via` takes copies of readings, which the route stage stores in its own key's
partition. From before the rule had that key, before its feed had today's key, or before the
partitions were as many, there are none. Such history is regrouped: see `rules/arrivals.py`.
"""

from collections.abc import Collection, Sequence
from itertools import takewhile

from models.history import Deployment, RulePart
from models.readings import Reading
from rules.plan import RulePlan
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
    times, feeds = [NEVER], rules.identities.parts.feed
    for plan in map(rules.plans.__getitem__, rules.lineage([name])):
        for each in (each for each in plan.inputs if each.makes is Reading and each.name in feeds):
            fields = feeds[each.name].fields
            times += (fields[field] or NEVER for field in plan.summed & fields.keys())
            times += [served_at] * (each.name in lost)
    return max(times)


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
