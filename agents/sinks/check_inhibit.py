"""Every fault in the `inhibit` section."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from models.config import Config
from models.config.inhibit import Inhibit
from models.faults import Fault, KeyPath, suggest
from models.problems import BUILT_IN_RULES, SINK_FAILING

# The built-in alerts that are never about an edge, and so have none of its tags.
_FIXED_LABELS = {SINK_FAILING: ["sink"]}


def check_inhibit(config: Config) -> Iterator[Fault]:
    order = TopologicalSorter[str]()
    for number, entry in enumerate(config.inhibit):
        for key, rules in (("while", entry.while_), ("hold", entry.hold)):
            for rule in rules:
                yield from _rule_faults(config, entry, rule, ("inhibit", number, key))
        for held in entry.hold:
            order.add(held, *entry.while_)
    try:
        order.prepare()
    except CycleError as error:
        circle = error.args[1]
        number = next(n for n, entry in enumerate(config.inhibit) if circle[0] in entry.hold)
        problem = f"{' holds '.join(circle)}, so none of them might ever page"
        yield Fault(("inhibit", number, "hold"), problem, "take one of them out of `hold`")


def _rule_faults(config: Config, entry: Inhibit, name: str, path: KeyPath) -> Iterator[Fault]:
    rule = config.rules.get(name)
    if rule is None and name not in BUILT_IN_RULES:
        renamed = [f"it is now {new!r}" for new, it in config.rules.items() if it.was == name]
        remedy = renamed[0] if renamed else suggest(name, [*config.rules, *BUILT_IN_RULES])
        yield Fault(path, f"no rule or built-in alert is named {name!r}", remedy, names=(name,))
    elif rule and rule.window and not rule.when:
        problem = f"the rule {name!r} raises no alerts"
        yield Fault(path, problem, "give it a `when`, or leave it out", names=(name,))
    else:
        labels = list(rule.labels) if rule else _FIXED_LABELS.get(name, entry.same)
        for label in (each for each in entry.same if each not in labels):
            remedy = "add it to that rule's `labels`" if rule else "take it out of `same`"
            problem = f"the alerts of {name!r} have no label {label!r}"
            yield Fault((*path[:2], "same"), problem, remedy, names=(name, label))
