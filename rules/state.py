"""What a rule remembers of a key, as it is stored. Whatever can grow long is in `pages`."""

from typing import Any

from msgspec import Struct

from models.outputs import Alert, WindowRow
from models.readings import Reading

NEVER = -(2**62)  # Before any time.
FOREVER = 2**62


class _Stored(Struct, array_like=True, omit_defaults=True, gc=False):
    """The base of stored state. It is encoded as an array, so the order of fields is format."""


class InContext(Reading, gc=False):
    """A reading with what else an expression may name: `prev`, other feeds, a row, `track`."""

    context: dict[str, Any] = {}  # noqa: RUF012


def in_context(reading: Reading, context: dict[str, Any]) -> InContext:
    if type(reading) is InContext:
        context = reading.context | context
    return InContext(
        *(reading.feed, reading.key, reading.time, reading.data, reading.meta, reading.flags),
        *(reading.stamp, reading.group, reading.device, context),
    )


class Pane(_Stored):
    """A session, or a slice of time that no window's edge cuts."""

    start: int
    summary: list[Any]
    end: int = 0  # Of a session. In a rule that gives empty rows, the time of its newest reading.
    # The rest is for sessions.
    origin: int = 0  # The time of the reading that opened it.
    sent: int = 0
    unsent: bool = False  # It has readings that no row has told of.


class Judged(_Stored):
    """What `when` needs to know of the rows that it has seen."""

    row: WindowRow  # The newest.
    previous: dict[str, Any] | None = None
    # A pending `for` that a row cancelled, which its revision may bring back: since, row's start.
    lapsed: tuple[int, int] | None = None


class Windows(_Stored):
    """One key's state in a window rule: its newest panes, and which rows have been sent."""

    panes: list[Pane]  # The newest few, in order.
    next_end: int = FOREVER
    closed: int = NEVER  # Every window that ends by then has been sent, or is owed.
    floor: int = NEVER  # Windows that end by then have lost their panes.
    owed: dict[int, int] | None = None  # By end, the revision that a closed window has to send.
    revised: dict[int, int] | None = None  # By end, the next revision where that is above 1.
    held: list[Any] | None = None  # See `summaries.Held`; as of the oldest pane or entry.
    judged: Judged | None = None
    row: WindowRow | None = None  # The newest of a `sliding` or `last` rule.
    repeats: int = 0  # Earlier rows with the same end as that.
    whole_from: int = NEVER  # A window that starts before this may lack readings.
    zones: list[tuple[int, str]] | None = None  # What a template has given, each from a time on.
    unbroken_from: int = FOREVER  # With empty rows: every window from this end to `closed` has one.


class Alarm(_Stored):
    """The state of one key's alert: pending or open, and when it last fired and ended."""

    since: int | None = None  # Set while `when` holds.
    open: Alert | None = None
    reading: InContext | None = None  # The last one for which `when` held.
    tracked: list[Any] | None = None
    tracked_as: str = ""  # The fingerprint of the `track` which made that summary.
    fired: int = NEVER
    ended: int = NEVER
    # Ids come from `since`. These tell apart alerts whose `since` is no newer than an earlier one.
    newest_since: int = NEVER
    repeats: int = 0
    by_backlog: bool = False  # Only a former edge's backlog has shown that `when` holds.
    # Outside the rule's hours: the last reading, if it would matter, and when it is to be judged.
    deferred: tuple[InContext, int] | None = None
    heard: int | None = None  # When `reading` came by the key's clock, if that is not its time.
    waits: bool = False  # It fell due when `reading` was stale, so a next true one is awaited.
    outdated: bool = False  # It is `by_backlog`, and `when` was false for a newer reading.


class Change(_Stored):
    """One key's state in a `changed` rule."""

    told: Any  # The value as of the last alert.
    value: Any
    reading: InContext | None = None  # Which brought `value`, while a cooldown holds it back.


class Silence(_Stored):
    """One key's state in a `silent_for` rule: since when it has not been heard."""

    since: int
    start: int  # When the silence began to count, which a gateway's return makes later.
    mark: int  # The same instant in listening time.
    during: str | None  # The schedule by which `mark` is counted.
    reading: InContext | None = None  # The last, if the message or a label reads it.
    gateway: str | None = None
    seen: bool = True
    retired: bool = False  # Remembered, so that `expect` does not arm it again.
    longest_gap: int = 0  # With `via`: between two of its readings, of those within the limit.


class KeyState(_Stored):
    """One key's short state in one rule: its clock, and a part for each kind of rule."""

    rule: str  # Its name and fingerprint.
    key: str
    # The key's clock stood at `time` when its line had listened for `listened_ms`.
    line: int
    time: int = NEVER
    listened_ms: int = 0
    watermark: int = NEVER  # The newest true stamp that the rule has taken.
    quick_until: int = NEVER  # A reading in order and before this needs no more than `quick`.
    windows: Windows | None = None
    alarm: Alarm | None = None
    context: dict[str, Any] | None = None  # The data of `prev` and of each feed.
    last: InContext | None = None
    change: Change | None = None
    silence: Silence | None = None
    adrift: int | None = None  # When its present run of replaced stamps began.
    merged_until: int | None = None  # Set when it is heard through a second edge.
    # These two are of format version 1, where a key had its own `rule_overflow` or `rule_failed`.
    trouble: Alert | None = None
    trouble_until: int = 0
    judged: int = 0  # A checksum of the rule's condition, once that has been other than None.


class Line(_Stored):
    """One source of one edge, and how long it has listened."""

    number: int
    edge: str
    source: str
    listened: int = 0
    time: int = NEVER  # Of its last Beat.
    scheduled: dict[str, int] = {}
    ended: bool = False  # Its edge is retired or its source removed, so no Beat will tell of it.
    # These three are set when messages turn out to be missing: until when they may come, and
    # the line's time and its listening then, by schedule.
    merged_until: int = NEVER
    break_time: int = NEVER
    break_marks: dict[str, int] = {}

    def listened_during(self, schedule: str | None) -> int:
        return self.listened if schedule is None else self.scheduled.get(schedule, 0)
