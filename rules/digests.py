"""What a rule's state rests on, as digests that tell whether an edit has touched it.

They are stored, so a setting at its default must add nothing to them.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from models.config import Config
from models.config.rules import Rule
from models.history import Parts, RulePart
from models.outputs import Alert, stable_id
from models.readings import Reading
from models.shapes import Shape
from rules.plan import RulePlan
from rules.state import FOREVER

# What is learned does not depend on `sensitivity`, so an edit of that needs no history either.
_WORDING = {"message", "labels", "severity", "topic", "sensitivity"}
_TAKING = ("wait", "stale_after", "during", "except_")
_UNORDERED = {"compute", "track", "labels"}


def settings_of(rule: Rule) -> dict[str, Any]:
    """All but its name and its inputs."""
    settings = rule.model_dump(mode="json", exclude={"was", "from_"}, exclude_defaults=True)
    for name in settings.keys() & _UNORDERED:
        settings[name] = dict(sorted(settings[name].items()))
    # Written out, even the default changes what is forgotten.
    if "forget_after" in rule.model_fields_set:
        settings["forget_after"] = rule.forget_after
    return dict(sorted(settings.items()))


def digests_of(plan: RulePlan, config: Config, parts: Parts) -> RulePart:
    """The rule's part, filled in. Those of its feeds and of the rules that feed it must be."""
    rule = plan.rule
    meanings, copies = [], set()
    keying: dict[str, str] = {}
    types = {f"{plan.id}:where": stable_id(rule.where)}
    for each, id_ in zip(plan.inputs, plan.input_ids, strict=True):
        if each.makes is Reading:
            made = keying[id_] = parts.feed[each.name].keying if each.name in parts.feed else ""
            is_moved = False
        else:
            upstream = parts.rule[each.name]
            made = upstream.meaning + (upstream.settings if each.makes is Alert else "")
            is_moved = bool(config.rules[each.name].via)
            keying |= upstream.keying
            copies.update(upstream.copies)
            types |= upstream.types
        meanings.append((id_, each.makes.__name__, made))
        types |= dict(_types_read(each.shape, plan.read, f"{id_}."))
        if plan.group or is_moved:
            copies.add(stable_id(*meanings[-1], plan.group))
    judging = {name: it for name, it in settings_of(rule).items() if name not in _WORDING}
    judging.pop("stale_after", None)
    if plan.goes_stale and min(limits := plan.stale_after.values()) < FOREVER:
        judging["stale_after"] = sorted(zip(plan.input_ids, limits, strict=True))
    schedule = [config.schedules[name].model_dump(exclude_defaults=True) for name in rule.schedules]
    return replace(
        parts.rule[plan.name],
        meaning=stable_id(sorted(meanings), judging, schedule, plan.keeps_last, plan.keeps_prev),
        keying=({"by": stable_id(rule.by)} if rule.by else keying) | {"via": str(bool(rule.via))},
        types=types,
        taking=stable_id(sorted(meanings), [judging.get(name) for name in _TAKING], schedule),
        copies=sorted(copies),
        is_shared=plan.name in config.reference_rules,
    )


def _types_read(shape: Shape, read: set[str], path: str) -> Iterator[tuple[str, str]]:
    for name in shape.keys() & read:
        if isinstance(type_ := shape[name], dict):
            yield from _types_read(type_, read, f"{path}{name}.")
        else:
            yield path + name, type_
