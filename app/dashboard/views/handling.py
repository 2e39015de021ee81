"""Making acknowledgements and mutes from what a person asked for."""

from collections.abc import Collection
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import asdict

from app.dashboard.store.errors import BadRequest
from app.dashboard.views.alert_filters import AlertFilter
from models.actions import Ack, Mute, NarrowMute
from models.faults import suggest
from models.problems import BUILT_IN_RULES
from models.times import parse_duration, parse_time

MOST_AT_ONCE = 10_000
_LONGEST_MS = 100 * 365 * 86_400_000
_KEY = "A * stands for any text. By default, every key."
_FOR_KEY = "This leaves out the mutes that go by labels and name no key."
_START = "When it starts, as for `until`, whose duration then counts from this. By default, now."


class Handling(Struct, kw_only=True, forbid_unknown_fields=True):
    """A request to acknowledge or mute: who asks, why, and until when."""

    by: Annotated[str, Meta(max_length=200, description="Who.")]
    why: Annotated[str, Meta(max_length=2_000)] = ""
    until: (
        Annotated[str, Meta(description="A time in ISO 8601, or a duration such as 2h.")] | None
    ) = None


class Muting(Handling, kw_only=True):
    """A request to mute the alerts of a rule, of a key, with some labels, or all of those."""

    rule: Annotated[str, Meta(description="By default, every rule.")] | None = None
    key: Annotated[str, Meta(min_length=1, description=_KEY)] | None = None
    exact: Annotated[bool, Meta(description="A * in the key is part of it.")] = False
    labels: Annotated[
        dict[str, str], Meta(max_length=20, description="An alert must have all of these.")
    ] = {}
    start: Annotated[str, Meta(description=_START)] | None = field(default=None, name="from")


class Bulk(Handling, kw_only=True):
    """A request to acknowledge or mute many alerts: by their ids, or all that match a filter."""

    ids: Annotated[list[str], Meta(max_length=MOST_AT_ONCE)] | None = None
    filter: AlertFilter | None = None


class Withdrawing(Struct, kw_only=True):
    """Who takes an acknowledgement or a mute back, and why."""

    by: Annotated[str, Meta(max_length=200, description="Who.")] = ""
    why: Annotated[str, Meta(max_length=2_000)] = ""


class Unmuting(Withdrawing, kw_only=True, forbid_unknown_fields=True):
    """A request to end many mutes."""

    ids: Annotated[list[str], Meta(max_length=MOST_AT_ONCE)]


class MuteFilter(Struct, kw_only=True):
    """Which mutes: those that could cover an alert of this rule, feed and key."""

    rule: str | None = None
    key: Annotated[str, Meta(description=_FOR_KEY)] | None = None
    feed: Annotated[str, Meta(description="Of rules about its devices.")] | None = None


def could_cover(mute: Mute, rules: Collection[str] | None, key: str | None) -> bool:
    """None stands for any. Only an alert has labels, so a mute by labels alone is of no key."""
    if rules is not None and mute.rule is not None and mute.rule not in rules:
        return False
    if key is None:
        return True
    labels = mute.labels if isinstance(mute, NarrowMute) else {}
    return not (labels and mute.key is None) and mute.covers(mute.rule or "", key, labels)


def new_ack(alert_id: str, asked: Handling, now: int, severity: str | None = None) -> Ack:
    by, until = _who(asked), _end(asked, now)
    return Ack(alert=alert_id, severity=severity, by=by, why=asked.why, time=now, until=until)


def new_mute(rules: Collection[str], asked: Muting, now: int) -> Mute:
    rule, key, known = asked.rule, asked.key, [*rules, *BUILT_IN_RULES]
    if rule is not None and rule not in known:
        raise BadRequest(f"there is no rule {rule!r}; {suggest(rule, known)}")
    if key == "":
        raise BadRequest("the key is empty, so it would mute nothing; name one, or leave it out")
    wildcard = key is not None and "*" in key and not asked.exact
    every_key = key is None or (wildcard and not key.strip("*"))
    if rule is None and every_key and not asked.labels and asked.until is None:
        raise BadRequest(
            "that would mute everything for ever; name a rule, a key, a label or an end"
        )
    if not all((*asked.labels, *asked.labels.values())):
        raise BadRequest("a label needs a name and a value; write it like site=S03")
    start = None if asked.start is None else moment(asked.start, now)
    if start is not None and start >= now + _LONGEST_MS:
        raise BadRequest(f"{asked.start!r} is too far off; give another start")
    until = _end(asked, now, start)
    mute = Mute(
        rule=rule, key=key, wildcard=wildcard, by=_who(asked), why=asked.why, time=now, until=until
    )
    if asked.labels or start is not None:
        return NarrowMute(**asdict(mute), labels=asked.labels, start=start)
    return mute


def moment(text: str, after: int) -> int:
    """A time, or the end of a duration that begins at `after`."""
    try:
        return parse_time(text) if text[4:5] == "-" else after + parse_duration(text)
    except (ValueError, OverflowError):
        remedy = "write it like 2h or 2026-01-01T12:00:00Z"
        raise BadRequest(f"{text!r} is neither a duration nor a time; {remedy}") from None


def _who(asked: Handling) -> str:
    if not asked.by.strip():
        raise BadRequest("`by` is empty; say who you are, so that others know whom to ask")
    return asked.by.strip()


def _end(asked: Handling, now: int, start: int | None = None) -> int | None:
    if (text := asked.until) is None:
        return None
    end = moment(text, now if start is None else start)
    if start is not None and end <= start:
        raise BadRequest(f"{text!r} is not after the start; give another end")
    if not now < end < now + _LONGEST_MS:
        raise BadRequest(f"{text!r} is {'past' if end <= now else 'too far off'}; give another end")
    return end
