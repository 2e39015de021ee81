"""An explanation, as `explain` prints it and the API returns it."""

from typing import Any

from msgspec import Struct


class ExplainedPart(Struct):
    depth: int
    text: str
    value: Any


class Check(Struct):
    """One condition, as one reading or row made it."""

    setting: str  # Such as "when", "clear" or "step fast".
    text: str
    value: Any
    time: str | None
    parts: list[ExplainedPart]


class ExplainedStep(Struct):
    name: str
    kind: str
    source: str | None  # The lookup or feed.
    time: str  # Of the reading that it was joined to.
    value: Any


class RuleVersion(Struct):
    name: str
    definition: str | None  # None for a built-in alert.
    deployed: str | None = None
    edited_since: bool = False


class Explanation(Struct, kw_only=True, tag="explanation", tag_field="type"):
    summary: str
    fired: bool
    key: str
    rule: RuleVersion
    alert: dict[str, Any] | None = None
    resolved: dict[str, Any] | None = None
    at: str | None = None  # The time that was asked about.
    reproduced: bool | None = None  # Whether the stored readings gave this alert again.
    conditions: list[Check] = []
    rows: list[dict[str, Any]] = []
    readings: list[dict[str, Any]] = []
    readings_left_out: int = 0
    edges: list[str] = []
    enrichment: list[ExplainedStep] = []
    notes: list[str] = []
