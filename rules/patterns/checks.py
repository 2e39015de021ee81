"""Patterns that are refused, and those that do less than they seem to."""

from collections.abc import Iterator, Sequence

from models.config.patterns import AfterMatch, Step
from models.faults import ConfigError, Fault, KeyPath

MAX_CONDITIONS = 64  # Their verdicts are stored as the bits of one number.
_POSITIVE_ONLY = ("step", "when", "times", "consecutive", "optional", "until")


def require_short(steps: Sequence[Step], path: KeyPath) -> None:
    if sum(1 + (step.until is not None) for step in steps) > MAX_CONDITIONS:
        problem = f"has over {MAX_CONDITIONS} conditions"
        raise ConfigError(Fault(path, problem, "use `times` for steps that repeat"))


def faults_in(steps: Sequence[Step], path: KeyPath) -> Iterator[Fault]:
    if all(step.not_ is not None or step.optional for step in steps):
        yield Fault(path, "no step must take a reading", "add a step that is not optional")
    for index, step in enumerate(steps):
        check = _positive if step.not_ is None else _negative
        for key, problem, remedy in check(steps, index):
            yield Fault((*path, index, key) if key else (*path, index), problem, remedy)


def warnings_in(steps: Sequence[Step], after_match: AfterMatch, path: KeyPath) -> Iterator[Fault]:
    if after_match == "keep" or steps[-1].not_ is not None:
        return
    remedy = "end the pattern with a step that must follow it, or set after_match: keep"
    for index, step in reversed(list(enumerate(steps))):
        least, most = step.times
        if step.optional:
            problem = "this step never takes a reading, since the match is complete without it"
            yield Fault((*path, index, "optional"), problem, remedy, warning=True)
            continue
        if most != least:
            problem = f"this repeat can never grow past {least}, where the match is complete"
            yield Fault((*path, index, "times"), problem, remedy, warning=True)
        return


def _positive(steps: Sequence[Step], index: int) -> Iterator[tuple[str, str, str]]:
    step = steps[index]
    if step.step is None:
        yield "", "'step' is missing", "name it, as in {step: hot, when: temp > 8}"
    elif any(earlier.step == step.step for earlier in steps[:index]):
        yield "step", f"another step is named {step.step!r}", "rename one"
    if step.when is None:
        yield "", "'when' is missing", "add the condition, or `when: true` for any reading"
    if index == 0 and step.follows is not None:
        yield "follows", "the first step has nothing to follow", "remove `follows`"


def _negative(steps: Sequence[Step], index: int) -> Iterator[tuple[str, str, str]]:
    step = steps[index]
    for key in _POSITIVE_ONLY:
        if getattr(step, key) != Step.model_fields[key].default:
            yield key, f"a `not` step cannot have `{key}`", "remove it, or write two steps"
    if step.follows == "any":
        yield "follows", "a `not` step cannot follow `any`", "use later or next"
    if index == 0:
        remedy = "start with a step that takes a reading, or use silent_for"
        yield "not", "a pattern cannot start with `not`", remedy
    if index == len(steps) - 1 and step.follows == "next":
        remedy = "remove `follows`, or end with a step that takes the next reading"
        yield "follows", "a pattern cannot end with a `not` that follows `next`", remedy
    if any(neighbour.optional for neighbour in steps[max(index - 1, 0) : index + 2]):
        remedy = "write two rules, one with that step and one without"
        yield "not", "a `not` step cannot be next to an optional step", remedy
