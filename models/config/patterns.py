"""The steps of a rule's `pattern`."""

from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, PlainValidator

from models.config.base import Expr, Name, Section

AfterMatch = Literal["skip_past_last", "skip_to_next", "keep"]


def _count(value: Any) -> int:
    if not str(value).isdecimal():
        raise ValueError(f"{value!r} is not a count; write times like 3, [2, 5] or [2, null]")
    if int(value) == 0:
        raise ValueError("a count cannot be 0; use optional: true for a step that may take nothing")
    return int(value)


def _times(value: Any) -> tuple[int, int | None]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        return _count(value), _count(value)
    least, most = _count(value[0]), None if value[1] is None else _count(value[1])
    if most is not None and most < least:
        raise ValueError(f"the smaller count comes first; write [{most}, {least}]")
    return least, most


Times = Annotated[
    tuple[int, int | None],
    PlainValidator(_times, json_schema_input_type=int | list[int | None]),
    PlainSerializer(lambda times: list(times)),
]


class Step(Section):
    """One step of a rule's `pattern`."""

    step: Name | None = None
    """The step's name. Later steps read the last reading that it took as `NAME.field`."""
    when: Expr | None = None
    """What a reading must satisfy to be taken."""
    not_: Expr | None = Field(None, alias="not")
    """In place of `step` and `when`: what must not happen here."""
    follows: Literal["later", "next", "any"] | None = None
    """Which to try: the first that fits (`later`, the default), the very `next`, or `any`."""
    times: Times = (1, 1)
    """How many readings it takes: `N`, `[MIN, MAX]` or `[MIN, null]`."""
    consecutive: bool = False
    """Whether its readings must come one straight after another."""
    optional: bool = False
    """Whether it may take nothing."""
    until: Expr | None = None
    """Ends its repeats: no reading from its first to its last may satisfy this."""
