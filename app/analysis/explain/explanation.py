"""An explanation, as `explain` prints it and the API returns it."""

from typing import Any

from msgspec import Struct

from app.dashboard.views.story import StoryEvent


class ExplainedPart(Struct):
    """One subexpression of a condition, and its value."""

    depth: int
    text: str
    value: Any
    shown: str = ""  # The value in words, with the digits that keep each comparison true.


class Check(Struct):
    """One condition, as one reading or row made it."""

    setting: str  # Such as "when", "clear" or "step fast".
    text: str
    value: Any
    time: str | None
    parts: list[ExplainedPart]


class ExplainedStep(Struct):
    """What one `enrich` step added to a reading, and from where."""

    name: str
    kind: str
    source: str | None  # The lookup or feed.
    time: str  # Of the reading that it was joined to.
    value: Any


class BandPoint(Struct):
    """What an `unusual` rule measured at one time, and what it expected."""

    time: str
    value: float
    expected: float
    low: float
    high: float


class Band(Struct):
    """What an `unusual` rule expected around an alert, of the measure that was odd."""

    measure: str  # Such as "reading" or "hourly mean".
    points: list[BandPoint]


class RuleVersion(Struct):
    """The definition of the rule that is explained, and whether it was edited since."""

    name: str
    definition: str | None  # None for a built-in alert.
    deployed: str | None = None
    edited_since: bool = False


class Explanation(Struct, kw_only=True, tag="explanation", tag_field="type"):
    """Why a rule did or did not fire for a key, with the conditions and readings behind it."""

    summary: str
    fired: bool
    key: str
    rule: RuleVersion
    alert: dict[str, Any] | None = None
    resolved: dict[str, Any] | None = None
    at: str | None = None  # The time that was asked about.
    reproduced: bool | None = None  # Whether the stored readings gave this alert again.
    conditions: list[Check] = []
    band: Band | None = None
    rows: list[dict[str, Any]] = []
    readings: list[dict[str, Any]] = []
    fields: list[str] = []  # Those of the readings that the rule reads, with dots.
    readings_left_out: int = 0
    edges: list[str] = []
    enrichment: list[ExplainedStep] = []
    notes: list[str] = []
    story: list[StoryEvent] = []  # What people and sinks did about the alert.
