"""The schema of a file of rule tests."""

from typing import Annotated, Any, Self

import msgspec
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from app.analysis.captures import from_base64
from app.analysis.series import MAX_READINGS, expand
from models.config.base import LocalPath, Names, Period, Section
from models.times import format_duration, format_time, parse_duration, parse_time

_CENTURY_MS = 36_525 * 86_400_000


def resolve(moment: str, start: int) -> int:
    """A time in a test is a duration after its start (or, with a minus, before), or ISO 8601."""
    try:
        offset = parse_duration(moment.removeprefix("-"))
    except (ValueError, OverflowError):
        try:
            return parse_time(moment)
        except ValueError:
            remedy = "write it like 90s, 5m or 2026-01-01T08:00Z"
            raise ValueError(f"{moment!r} is not a time; {remedy}") from None
    if offset > _CENTURY_MS:
        raise ValueError(f"{moment} is over a century; write a shorter time")
    return start - offset if moment.startswith("-") else start + offset


def moment_text(time: int, start: int) -> str:
    """The inverse of `resolve`."""
    if abs(time - start) > 31 * 86_400_000:
        return format_time(time)
    return "-" * (time < start) + format_duration(abs(time - start))


def _moment(text: str) -> str:
    resolve(text, 0)
    return text


def _instant(text: str) -> str:
    try:
        parse_time(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a date; write it like 2026-01-01T08:00Z") from None
    return text


def _base64(text: str) -> str:
    from_base64(text)
    return text


Moment = Annotated[str, AfterValidator(_moment)]
Series = Annotated[list[Any], BeforeValidator(expand)]


class Given(Section):
    """One entry of a test's `input`: a reading, or a run of them."""

    feed: str
    at: Moment | None = None
    """When the first arrives. By default its `time`, or the test's start."""
    time: Moment | None = None
    """Its stamp. By default, when it arrives."""
    data: dict[str, Any] | None = None
    """Decoded fields, which the feed then enriches, keys and filters."""
    message: str | bool | int | float | dict[str, Any] | list[Any] | None = None
    """Or a message as a device sends it. All but text is sent as JSON."""
    payload_base64: Annotated[str, AfterValidator(_base64)] | None = None
    """Or a binary message."""
    reading: dict[str, Any] | None = None
    """Or a complete reading, which goes straight to the rules."""
    key: str | None = None
    """The key of a `reading`."""
    every: Period | None = None
    times: int | None = Field(None, ge=1, le=MAX_READINGS)
    series: dict[str, Series] = Field(default_factory=dict)
    """The fields that change from one reading to the next."""
    edge: str = "local"
    topic: str | None = None
    peer: str | None = None
    tags: dict[str, str] | None = None
    attributes: dict[str, str] | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        given = self.data, self.message, self.payload_base64, self.reading
        forms = sum(form is not None for form in given)
        if forms > 1 or not (forms or self.series):
            raise ValueError(
                "give exactly one of `data`, `message`, `payload_base64` and `reading`"
            )
        if (self.reading is None) != (self.key is None):
            raise ValueError("`key` and `reading` go together; with `data`, the feed finds the key")
        if self.payload is not None and (self.series or self.time):
            raise ValueError("a `message` holds its own values and stamp; use `data` to vary them")
        lengths = {f"{name} has {len(values)}": len(values) for name, values in self.series.items()}
        lengths |= {f"times is {self.times}": self.times} if self.times else {}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the series differ in length ({', '.join(lengths)}); make them equal")
        if self.count > 1 and not self.every:
            raise ValueError("'every' is missing; give the time between the readings")
        if self.every and not lengths:
            raise ValueError("`every` needs something to repeat; add `times` or `series`")
        if self.count * (self.every or 0) > _CENTURY_MS:
            raise ValueError("this runs for over a century; use a shorter `every`")
        return self

    @property
    def payload(self) -> bytes | None:
        """The message's bytes, if a message is what is given."""
        if self.payload_base64 is not None:
            return from_base64(self.payload_base64)
        if isinstance(self.message, str):
            return self.message.encode()
        return None if self.message is None else msgspec.json.encode(self.message)

    @property
    def count(self) -> int:
        return self.times or max(map(len, self.series.values()), default=1)


class ExpectedAlert(Section):
    """An alert that a test expects. Only the fields that it gives are compared."""

    rule: str | None = None
    key: str | None = None
    state: str | None = None
    time: Moment | None = None
    since: Moment | None = None
    severity: str | None = None
    message: str | None = None
    reason: str | None = None
    values: dict[str, Any] | None = None
    labels: dict[str, Any] | None = None
    steps: dict[str, list[dict[str, Any]]] | None = None


class ExpectedWindow(Section):
    """A window row that a test expects."""

    rule: str | None = None
    key: str | None = None
    start: Moment | None = None
    end: Moment | None = None
    values: dict[str, Any] | None = None


class ExpectedLate(Section):
    """A report of a late reading that a test expects."""

    rule: str | None = None
    key: str | None = None
    time: Moment | None = None
    behind_ms: int | None = None


class ExpectedReading(Section):
    """A reading that a test expects a feed to give."""

    feed: str | None = None
    key: str | None = None
    time: Moment | None = None
    data: dict[str, Any] | None = None
    flags: list[str] | None = None


class Case(Section):
    """One rule test: its input, and the outputs that it expects."""

    name: str
    start: Annotated[str, AfterValidator(_instant)] = "2026-01-01T00:00:00Z"
    rules: Names | None = None
    """The rules to judge. By default, all."""
    lookups: dict[str, list[dict[str, Any]] | dict[str, Any]] = Field(default_factory=dict)
    """Rows, or GeoJSON, in place of a lookup's own content."""
    input: list[Given] = Field(default_factory=list)
    until: Moment | None = None
    """`for` and `silent_for` run on to here. By default, the newest stamp."""
    # Each list is the whole of what is expected. One that is left out is not compared.
    alerts: list[ExpectedAlert] | None = None
    windows: list[ExpectedWindow] | None = None
    late: list[ExpectedLate] | None = None
    readings: list[ExpectedReading] | None = None

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        for name in ("alerts", "windows", "late", "readings"):
            if name in self.model_fields_set and getattr(self, name) is None:
                raise ValueError(f"`{name}` has no value; write `{name}: []` to expect none")
        if not self.expectations:
            raise ValueError("this test expects nothing; add `alerts`, with [] for none")
        return self

    @property
    def expectations(self) -> dict[str, list[dict[str, Any]]]:
        """By the `type` of the output."""
        lists = {
            "reading": self.readings,
            "window": self.windows,
            "alert": self.alerts,
            "late": self.late,
        }
        return {
            kind: [each.model_dump(exclude_unset=True) for each in expected]
            for kind, expected in lists.items()
            if expected is not None
        }

    def time_of(self, moment: str) -> int:
        return resolve(moment, parse_time(self.start))


class CaseFile(Section):
    """A file of rule tests, and the config that they test."""

    config: LocalPath | None = None
    """The config to test. By default the one that the command names, or else the one beside it."""
    tests: list[Case] = Field(min_length=1)
