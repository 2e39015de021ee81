"""The kinds of rule, and which settings go with each."""

from typing import Literal

from models.config import Config
from models.config.rules import Rule
from models.faults import suggest
from models.problems import BUILT_IN_RULES
from rules.checker import Checker

Kind = Literal["when", "changed", "silent_for", "window", "pattern", "unusual"]

_RESERVED = ("alerts", *BUILT_IN_RULES)
_NEEDS = {
    "for": "when",
    "clear": "when",
    "track": "when",
    "expect": "silent_for",
    "via": "silent_for",
    "compute": "window",
    "within": "pattern",
    "after_match": "pattern",
    "pattern": "within",
    "sensitivity": "unusual",
}
_NOT_WITH_UNUSUAL = {
    "for": "for fewer alerts, write `sensitivity: low`, or judge the rows of a window rule",
    "clear": "delete it: an incident resolves once the key is normal again",
    "track": "delete it: an alert has the values `value`, `expected`, `low` and `high`",
}
_KINDS: tuple[Kind, ...] = ("window", "pattern", "silent_for", "changed", "unusual", "when")


def kind_of(name: str, rule: Rule, config: Config, checker: Checker) -> Kind | None:
    """None for a rule whose settings do not add up to one."""
    given = {
        field.alias or attribute
        for attribute, field in Rule.model_fields.items()
        if getattr(rule, attribute) != field.get_default(call_default_factory=True)
    }
    if name in _RESERVED:
        checker.refuse(None, f"{name!r} is a built-in name", "call the rule something else")
    given |= rule.model_fields_set & {"sensitivity"}
    for setting in sorted(given & _NOT_WITH_UNUSUAL.keys()) if rule.unusual else ():
        given.remove(setting)
        checker.refuse(
            setting, f"`{setting}` does not go with `unusual`", _NOT_WITH_UNUSUAL[setting]
        )
    for setting, needed in _NEEDS.items():
        if setting in given and needed not in given:
            checker.refuse(setting, f"`{setting}` needs `{needed}`", f"add `{needed}`", needed)
    for setting, named, section, known in (
        ("expect", rule.expect, "lookup", list(config.lookups)),
        ("during", rule.during, "schedule", list(config.schedules)),
        *(("except", each, "schedule", list(config.schedules)) for each in rule.except_),
    ):
        if named is not None and named not in known:
            checker.refuse(setting, f"unknown {section} {named!r}", suggest(named, known))
    if "silent_for" in given and "forget_after" in given:
        problem = "this has no effect, since a silent key has an open alert"
        checker.warn("forget_after", problem, "use `headwater retire` for a device that is gone")

    if rule.window and not rule.when and not isinstance(rule.severity, str):
        checker.refuse("severity", "a window with no `when` raises no alert", "add `when`")

    kinds = [kind for kind in _KINDS if kind in given]
    if kinds[:1] == ["window"] and "when" in kinds:
        kinds.remove("when")
    if not kinds:
        checker.refuse(None, "this rule does nothing", f"give it one of {', '.join(_KINDS)}")
    elif kinds[1:]:
        remedy = "use `where` to choose its readings" if kinds[1] == "when" else "make two rules"
        checker.refuse(kinds[1], f"a rule cannot have both `{kinds[0]}` and `{kinds[1]}`", remedy)
    return kinds[0] if len(kinds) == 1 else None
