"""A pattern's steps with their conditions compiled, and each `not` joined to the step after it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from models.config.patterns import Step
from models.expressions import (
    Binding,
    Expression,
    ExpressionError,
    Scope,
    check_condition,
    define,
    field_bindings,
    time_binding,
)
from models.faults import ConfigError, Fault, KeyPath
from models.shapes import Shape
from rules.patterns.bounds import Bounds, compile_bounds
from rules.patterns.checks import faults_in, require_short


@dataclass(frozen=True, slots=True)
class StepCondition:
    """One compiled condition of a pattern's step: a `when`, an `until` or a `not`."""

    bit: int  # Its place in a reading's verdicts.
    expression: Expression
    reads: tuple[int, ...]  # The earlier stages that it refers to.
    test: Callable[..., bool | None]  # Takes their last entries, then the reading.
    bounds: Bounds | None  # If it refers to any.


@dataclass(frozen=True, slots=True)
class PatternStage:
    """A positive step, or with no `step` the absence that ends a pattern."""

    step: Step | None
    when: StepCondition | None
    until: StepCondition | None
    not_next: tuple[StepCondition, ...]
    not_later: tuple[StepCondition, ...]

    @property
    def name(self) -> str:
        return (self.step and self.step.step) or ""

    @property
    def optional(self) -> bool:
        return self.step is not None and self.step.optional

    @property
    def conditions(self) -> list[StepCondition]:
        return [c for c in (self.when, self.until, *self.not_next, *self.not_later) if c]


def compile_stages(
    steps: Sequence[Step], scope: Scope, shape: Shape, path: KeyPath
) -> list[PatternStage]:
    require_short(steps, path)
    conditions = _Conditions(steps, scope, shape)
    stages: list[PatternStage] = []
    guards: dict[bool, tuple[StepCondition, ...]] = {True: (), False: ()}
    for index, step in enumerate(steps):
        when, until, forbidden = (
            conditions.compile(text, len(stages), (*path, index, key))
            for key, text in (("when", step.when), ("until", step.until), ("not", step.not_))
        )
        if step.not_ is None:
            stages.append(PatternStage(step, when, until, guards[True], guards[False]))
            guards = {True: (), False: ()}
        elif forbidden:
            guards[step.follows == "next"] += (forbidden,)
    if faults := [*faults_in(steps, path), *conditions.faults]:
        raise ConfigError(*faults)
    if guards[False]:
        stages.append(PatternStage(None, None, None, guards[True], guards[False]))
    return stages


class _Conditions:
    """Compiles a pattern's conditions, gives each its bit, and gathers their faults."""

    def __init__(self, steps: Sequence[Step], scope: Scope, shape: Shape) -> None:
        self.faults: list[Fault] = []
        self._positive = [step for step in steps if step.not_ is None]
        self._scope = scope
        self._shape = shape
        self._count = 0

    def compile(self, text: str | None, stage: int, path: KeyPath) -> StepCondition | None:
        if text is None:
            return None
        scope = self._scope.with_names(self._step_names(stage))
        try:
            expression = check_condition(text, scope)
            reads = self._stages_read(expression, stage)
        except ExpressionError as error:
            self.faults.append(error.at(path))
            return None
        steps, lines = [f"_s{index}" for index in reads], [f"return {expression.source}"]
        test = define("test", ", ".join([*steps, "r"]), lines, self._scope.functions)
        bounds = compile_bounds(text, scope, steps) if reads else None
        self._count += 1
        return StepCondition(self._count - 1, expression, reads, test, bounds)

    def _step_names(self, stage: int) -> dict[str, Binding]:
        """Steps that cannot be read are named too, so that reading one gets a clear fault."""
        names = {}
        for index, step in enumerate(self._positive):
            envelope = Binding.of({"time": time_binding(f"_s{index}.time")})
            taken = Binding.of({"meta": envelope} | field_bindings(self._shape, f"_s{index}.data"))
            namesake = self._scope.names.get(step.step or "")
            if step.step and namesake is None:
                names[step.step] = taken
            elif step.step and namesake and index < stage:
                # `door` stays the field of that name, while `door.temp` reads the step.
                names[step.step] = replace(namesake, members=taken.members)
        return names

    def _stages_read(self, expression: Expression, stage: int) -> tuple[int, ...]:
        reads = []
        for index, step in enumerate(self._positive):
            name, namesake = step.step, self._scope.names.get(step.step or "")
            dotted = any(path.startswith(f"{name}.") for path in expression.paths)
            if name not in expression.names or (namesake and not (dotted and index < stage)):
                continue
            if namesake and isinstance(namesake.type, dict):
                raise ExpressionError(f"{name!r} names both a step and fields", "rename the step")
            if index >= stage:
                remedy = "refer to an earlier step, or use prev for the reading before this one"
                raise ExpressionError(f"step {name!r} is not before this one", remedy)
            if step.optional:
                remedy = "refer to a step that is not optional"
                raise ExpressionError(f"step {name!r} may have taken nothing", remedy)
            reads.append(index)
        return tuple(reads)
