"""What a rule takes its readings from, and the names that this gives its expressions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from models.expressions import Binding, Scope, data_binding, reading_scope
from models.expressions.scope import Functions
from models.expressions.variables import CONTEXT, FIELD, variable
from models.outputs import Alert, WindowRow
from models.readings import PARTIAL, Meta, Reading
from models.shapes import Enriched, Shape, Type, merged_shape
from models.times import to_datetime

ROW_FIELDS: Shape = {"id": "str", "key": "str", "start": "time", "end": "time", "revision": "int"}
ALERT_FIELDS: Shape = {
    **dict.fromkeys(("id", "rule", "key", "state"), "str"),
    **dict.fromkeys(("time", "since"), "time"),
    **dict.fromkeys(("severity", "message", "reason"), "str"),
    "delay_ms": "int",
}


class Origins(NamedTuple):
    """Where the fields come from that a feed adds to what it decodes."""

    lookups: dict[str, str]  # By `enrich` step.
    made_of: dict[str, set[str]]  # By field of `set`, the decoded fields and steps behind it.


class Limit(NamedTuple):
    """A feed's `stale_after`, and whether the config gives it or it is the default."""

    stale_after: int | None = None
    is_written: bool = False


@dataclass(frozen=True, slots=True)
class RuleInput:
    """One entry of a rule's `from`: a feed, or another rule's rows or alerts."""

    name: str
    shape: Shape
    makes: type[Reading | WindowRow | Alert]
    feeds: frozenset[str]  # Those that its readings come from in the end.
    enriched: Enriched = field(default_factory=dict)
    origins: Origins = field(default_factory=lambda: Origins({}, {}))
    limit: Limit = field(default_factory=Limit)


def output_as_reading(output: WindowRow | Alert, meta: Meta) -> Reading:
    if isinstance(output, WindowRow):
        start, end = to_datetime(output.start), to_datetime(output.end)
        data = {"id": output.id, "key": output.key, "start": start, "end": end}
        data |= {"revision": output.revision} | output.values
        return Reading(output.rule, output.key, output.end, data, meta, (PARTIAL,) * output.partial)
    data = {name: getattr(output, name) for name in (*ALERT_FIELDS, "values", "labels")}
    data |= {"time": to_datetime(output.time), "since": to_datetime(output.since)}
    return Reading(output.rule, output.key, output.time, data, meta)


def joined_shape(inputs: list[RuleInput]) -> Shape:
    """The fields that a reading of any of them may have."""
    return merged_shape(each.shape for each in inputs)


def own_scope(inputs: list[RuleInput], functions: Functions) -> Scope:
    """What can be told from the reading alone."""
    scope = reading_scope(joined_shape(inputs), functions)
    names = {"feed": Binding("str", "feed"), "device": Binding("str", "device")}
    for each in inputs:
        if len(inputs) == 1:
            names[each.name] = data_binding(each.shape)
        if each.makes is WindowRow:
            names["values"] = data_binding(each.shape)
        elif each.makes is Alert and isinstance(values := each.shape.get("values"), dict):
            read = f"({variable(FIELD, 'values')} or {{{{}}}}).get({{!r}})"
            names |= {name: Binding(type_, read.format(name)) for name, type_ in values.items()}
    return Scope({**names, **scope.names}, functions)


def remembered_shape(inputs: list[RuleInput]) -> Shape:
    """What a rule remembers of earlier readings. A field called `prev` keeps its name."""
    shape = joined_shape(inputs)
    previous: Shape = {} if "prev" in shape else {"prev": shape}
    return previous | {each.name: each.shape for each in inputs if len(inputs) > 1}


def with_context(scope: Scope, shape: Mapping[str, Type]) -> Scope:
    """Add names that are read from an `InContext`."""
    return scope.with_names({n: Binding(t, variable(CONTEXT, n)) for n, t in shape.items()})
