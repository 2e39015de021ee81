"""The `schedules` and `rules` sections."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from models.config.base import (
    Duration,
    Expr,
    Name,
    Names,
    Period,
    Renameable,
    Section,
    TopicName,
    Zone,
)
from models.config.patterns import AfterMatch, Step
from models.times import DAY_MS, HOUR_MS, check_zone

MAX_OVERLAPPING_WINDOWS = 10_000
MAX_WINDOW_READINGS = 500_000
# The most that each lasts, but for a change of the clocks.
CALENDAR_MS = {"hour": HOUR_MS, "day": DAY_MS, "week": 7 * DAY_MS, "month": 31 * DAY_MS}
_DAY_MINUTES = 24 * 60
_WEEK = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_CLOCK = r"\s*(\d\d?):([0-5]\d)\s*"


def _minutes(hours: str) -> tuple[int, int]:
    match = re.fullmatch(rf"{_CLOCK}[-\u2013]{_CLOCK}", hours)
    if match:
        start, end = (int(match[n]) * 60 + int(match[n + 1]) for n in (1, 3))
        if start < _DAY_MINUTES and end <= _DAY_MINUTES:
            return start, end if end > start else end + _DAY_MINUTES
    raise ValueError(f"{hours!r} is not a stretch of hours; write it like '20:00-07:00'")


def _weekday(name: str) -> int:
    for number, day in enumerate(_WEEK):
        if len(name) >= 3 and day.startswith(name):
            return number
    raise ValueError(f"{name!r} is not a day; write days like mon-fri or [sat, sun]")


def _weekdays(days: str) -> set[int]:
    first, _, last = (part.strip() for part in days.lower().partition("-"))
    start = _weekday(first)
    return {(start + n) % 7 for n in range((_weekday(last or first) - start) % 7 + 1)}


def _split_at_commas(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


Listed = Annotated[
    list[str],
    BeforeValidator(_split_at_commas, json_schema_input_type=str | list[str]),
    Field(min_length=1),
]


class Schedule(Section):
    """Named times, which a rule can be limited to or kept out of."""

    zone: Zone = "UTC"
    """The time zone whose clocks the hours are read from, such as Europe/London."""
    hours: Listed = Field(default_factory=lambda: ["00:00-24:00"])
    """A stretch such as `20:00-07:00`, or a list of them. By default, all day."""
    days: Listed = Field(default_factory=lambda: ["mon-sun"])
    """The days on which a stretch starts: `mon-fri` or `[sat, sun]`. By default, every day."""

    @model_validator(mode="after")
    def _readable(self) -> Self:
        self.stretches()
        self.weekdays()
        return self

    def stretches(self) -> list[tuple[int, int]]:
        """In minutes after midnight. One that ends on the next day ends after 1,440."""
        return sorted(map(_minutes, self.hours))

    def weekdays(self) -> set[int]:
        """Monday is 0."""
        return {day for days in self.days for day in _weekdays(days)}


class Window(Section):
    """The stretches of readings that a rule computes over."""

    tumbling: Period | None = None
    """Back-to-back windows of this length, aligned to the epoch."""
    hopping: Period | None = None
    """Overlapping windows of this length, one starting `every` so often."""
    every: Period | None = None
    """The time between the starts of hopping windows."""
    sliding: Period | None = None
    """A row for each reading, over this much time up to it."""
    session: Period | None = None
    """A row for each burst of readings, which a gap of this length ends."""
    last: int | None = Field(None, ge=1, le=MAX_WINDOW_READINGS)
    """A row for each reading, over the last so many."""
    calendar: Literal["hour", "day", "week", "month"] | None = None
    """Back-to-back windows by the clocks of `zone`. A week begins on Monday."""
    zone: str | None = None
    """With `calendar`: a time zone, or a template such as `"{shop.zone}"`. By default, UTC."""
    starts: str | None = None
    """With `calendar`: the time of day at which a window begins, such as `"06:00"`."""

    @property
    def length(self) -> int:
        """The time that it usually covers. A session's is its gap, and `last` has 0."""
        even = self.tumbling or self.hopping or self.sliding or self.session
        return even or CALENDAR_MS.get(self.calendar or "", 0)

    @property
    def reach(self) -> int:
        """At least its length, on a day when the clocks go back too."""
        return self.length + (2 * HOUR_MS if self.calendar else 0)

    @property
    def is_fixed(self) -> bool:
        """Whether its bounds do not depend on the readings."""
        return bool(self.tumbling or self.hopping or self.calendar)

    @property
    def has_zone_template(self) -> bool:
        return "{" in (self.zone or "")

    @property
    def starts_minutes(self) -> int:
        match = re.fullmatch(_CLOCK, self.starts or "00:00")
        if not match or int(match[1]) > 23:
            raise ValueError(f"{self.starts!r} is not a time of day; write it like '06:00'")
        return int(match[1]) * 60 + int(match[2])

    @field_validator("zone")
    @classmethod
    def _known_zone(cls, zone: str | None) -> str | None:
        return zone if zone is None or "{" in zone else check_zone(zone)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        kinds = (self.tumbling, self.hopping, self.sliding, self.session, self.last, self.calendar)
        if sum(map(bool, kinds)) != 1:
            raise ValueError(
                "give exactly one of tumbling, hopping, calendar, sliding, session and last"
            )
        if not self.calendar and (self.zone or self.starts):
            raise ValueError("zone and starts need calendar; write {calendar: day, zone: ...}")
        if self.starts_minutes >= 60 and self.calendar == "hour":
            raise ValueError("an hour can only be moved by minutes; write starts like '00:15'")
        if bool(self.hopping) != bool(self.every):
            raise ValueError("hopping and every go together; write {hopping: 5m, every: 1m}")
        if self.hopping and self.every:
            if self.every > self.hopping:
                raise ValueError("readings would fall between the windows; make every shorter")
            if self.hopping > self.every * MAX_OVERLAPPING_WINDOWS:
                raise ValueError(
                    f"over {MAX_OVERLAPPING_WINDOWS:,} windows would overlap; "
                    "make every longer, or use a sliding window"
                )
        return self


class Rule(Renameable):
    """A rule, which turns readings into alerts or window rows."""

    from_: Names = Field(alias="from", min_length=1)
    """A feed, several that share keys, or another rule."""
    where: Expr | None = None
    """Readings for which this is not true are invisible to the rule."""
    by: Expr | None = None
    """Another key, such as `limit.site`. Readings for which it is None are left out."""
    wait: Duration = 0
    """How long to hold readings, to put them in order."""
    when: Expr | None = None
    """The condition that raises an alert. With a `window`, it judges each row."""
    for_: Duration = Field(0, alias="for")
    """How long `when` must hold before the alert fires."""
    clear: Expr | None = None
    """What resolves the alert. By default, `when` turning false."""
    track: dict[Name, Expr] = Field(default_factory=dict)
    """Aggregates over an incident, such as `peak: max(temp)`, added to its `values`."""
    changed: Expr | None = None
    """Alert whenever this value changes."""
    unusual: Expr | None = None
    """Alert when this number departs from the normal that has been learned for the key."""
    sensitivity: Literal["low", "normal", "high"] = "normal"
    """With `unusual`: how small a departure counts."""
    silent_for: Period | None = None
    """Alert when a key has sent nothing for this much listening time."""
    expect: str | None = None
    """With `silent_for`: a lookup whose keys must report, even if they never have."""
    during: str | None = None
    """A schedule, outside whose hours nothing is judged and no silence counts."""
    except_: Names = Field(default_factory=list, alias="except")
    """One or more schedules, within whose hours nothing is judged and no silence counts."""
    via: Expr | None = None
    """With `silent_for`: a reading's gateway. When all its devices go quiet, one alert names it."""
    window: Window | None = None
    """Gather readings into windows, each of which gives a row."""
    compute: dict[Name, Expr] = Field(default_factory=dict)
    """A row's values, such as `mean_speed: mean(speed)`."""
    pattern: list[Step] | None = None
    """Steps that a key's readings must follow."""
    within: Period | None = None
    """The time that a pattern has, from its first reading."""
    after_match: AfterMatch = "skip_past_last"
    """Which overlapping matches of a pattern are reported."""
    severity: Name | Annotated[dict[Name, Expr], Field(min_length=1)] = "warning"
    """Any word, for sinks to choose by. Or several, lowest first, each with its condition."""
    message: str | None = None
    """The alert's text. Braces hold expressions: `{key} is at {temp:.1f} C`."""
    labels: dict[Name, Expr] = Field(default_factory=dict)
    """Expressions whose values go with each alert."""
    cooldown: Duration = 0
    """The least time from one of a key's alerts firing to the next."""
    stale_after: Period | Literal[False] | None = None
    """How long a reading stands as evidence, or `false` for no limit. By default, its feed's."""
    forget_after: Period = 30 * DAY_MS
    """How long an idle key with no open alert is remembered."""
    topic: TopicName | None = None
    """A topic for a further copy of its output."""

    @property
    def severities(self) -> list[str]:
        """Lowest first."""
        return [self.severity] if isinstance(self.severity, str) else list(self.severity)

    @property
    def waits(self) -> bool:
        """Whether `when` can fire some time after the reading that made it true."""
        resumes = self.schedules and not self.window
        return bool(self.when and (self.for_ or self.cooldown or resumes))

    @property
    def schedules(self) -> list[str]:
        return [*filter(None, [self.during]), *self.except_]

    @field_validator("from_")
    @classmethod
    def _each_once(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(names))
