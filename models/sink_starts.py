"""Since when a sink has taken each of its inputs, without a break. A deployment stores that."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from models.config.sinks import ALERTS
from models.history import Part

InputKind = Literal["readings", "rows", "alerts"]

_FACT = "since/"


class InputId(NamedTuple):
    """A feed's readings, a rule's rows or alerts, or every alert, whatever their names are."""

    kind: InputKind
    id: str


EVERY_ALERT = InputId("alerts", ALERTS)


def since_of(part: Part | None) -> dict[InputId, int]:
    """0 stands for as long as anything is known."""
    facts = part.facts.items() if part else ()
    found = ((name.split("/"), time) for name, time in facts if name.startswith(_FACT))
    return {InputId(kind, id_): int(time) for (_, kind, id_), time in found}  # type: ignore[arg-type]


def as_facts(since: Mapping[InputId, int]) -> dict[str, str]:
    return {f"{_FACT}{kind}/{id_}": str(time) for (kind, id_), time in since.items()}


def covering(inputs: Mapping[InputId, object], one: InputId) -> InputId | None:
    """Which of these takes its events, if any does."""
    if one in inputs:
        return one
    return EVERY_ALERT if one.kind == "alerts" and EVERY_ALERT in inputs else None


def carried_over(
    before: Mapping[InputId, int], inputs: Iterable[InputId], now: int
) -> dict[InputId, int]:
    """A sink that goes from one rule's alerts to all, or back, has no break in that rule's."""
    since = {one: before[old] if (old := covering(before, one)) else now for one in inputs}
    return since | {one: time for one, time in before.items() if covering(since, one)}
