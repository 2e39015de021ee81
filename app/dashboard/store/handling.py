"""Making acknowledgements and mutes from what a person asked for."""

from collections.abc import Collection
from typing import Annotated

from msgspec import Meta, Struct

from app.dashboard.store.paging import BadRequest
from models.actions import Ack, Mute
from models.faults import suggest
from models.problems import BUILT_IN_RULES
from models.times import parse_duration, parse_time

_LONGEST_MS = 100 * 365 * 86_400_000
_KEY = "A * stands for any text. By default, every key."


class Handling(Struct, kw_only=True, forbid_unknown_fields=True):
    """A request to acknowledge or mute: who asks, why, and until when."""

    by: Annotated[str, Meta(max_length=200, description="Who.")]
    why: Annotated[str, Meta(max_length=2_000)] = ""
    until: (
        Annotated[str, Meta(description="A time in ISO 8601, or a duration such as 2h.")] | None
    ) = None


class Muting(Handling, kw_only=True):
    """A request to mute the alerts of a rule, of a key, or of both."""

    rule: Annotated[str, Meta(description="By default, every rule.")] | None = None
    key: Annotated[str, Meta(min_length=1, description=_KEY)] | None = None
    exact: Annotated[bool, Meta(description="A * in the key is part of it.")] = False


def new_ack(alert_id: str, asked: Handling, now: int) -> Ack:
    return Ack(alert=alert_id, by=_who(asked), why=asked.why, time=now, until=_end(asked, now))


def new_mute(rules: Collection[str], asked: Muting, now: int) -> Mute:
    rule, key, known = asked.rule, asked.key, [*rules, *BUILT_IN_RULES]
    if rule is not None and rule not in known:
        raise BadRequest(f"there is no rule {rule!r}; {suggest(rule, known)}")
    if key == "":
        raise BadRequest("the key is empty, so it would mute nothing; name one, or leave it out")
    wildcard = key is not None and "*" in key and not asked.exact
    every_key = key is None or (wildcard and not key.strip("*"))
    if rule is None and every_key and asked.until is None:
        raise BadRequest("that would mute everything for ever; name a rule, a key or an end")
    by, until = _who(asked), _end(asked, now)
    return Mute(rule=rule, key=key, wildcard=wildcard, by=by, why=asked.why, time=now, until=until)


def _who(asked: Handling) -> str:
    if not asked.by.strip():
        raise BadRequest("`by` is empty; say who you are, so that others know whom to ask")
    return asked.by.strip()


def _end(asked: Handling, now: int) -> int | None:
    if (text := asked.until) is None:
        return None
    try:
        end = parse_time(text) if text[4:5] == "-" else now + parse_duration(text)
    except (ValueError, OverflowError):
        remedy = "write it like 2h or 2026-01-01T12:00:00Z"
        raise BadRequest(f"{text!r} is neither a duration nor a time; {remedy}") from None
    if not now < end < now + _LONGEST_MS:
        raise BadRequest(f"{text!r} is {'past' if end <= now else 'too far off'}; give another end")
    return end
