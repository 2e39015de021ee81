"""What operators do about alerts: the records of NAME.actions, each keyed by what it covers."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from msgspec import Struct

from models.expressions import key_text
from models.outputs import stable_id
from models.times import format_time
from models.versioned import Codec


class _Action(Struct, kw_only=True, frozen=True):
    """What an acknowledgement and a mute share: who made it, why, when and until when."""

    by: str
    why: str
    time: int
    until: int | None = None  # None for ever.

    def in_force(self, now: int) -> bool:
        # `time` is left out of this: it comes from the clock of whoever wrote the action.
        return self.until is None or now < self.until


class Ack(_Action, kw_only=True, frozen=True, tag="ack"):
    """An acknowledgement: somebody has this incident in hand."""

    alert: str
    severity: str | None = None  # The incident's at the time. Release 0.1.0 did not note it.

    @property
    def id(self) -> str:
        return ack_id(self.alert)

    def covers_rise(self, severity: str, written: int) -> bool:
        """Whether it was made after that rise. Clocks are compared only as a last resort."""
        return self.severity == severity if self.severity else self.time >= written


class Mute(_Action, kw_only=True, frozen=True, tag="mute"):
    """An order to tell nobody of some alerts. They still fire, and are still stored and shown."""

    rule: str | None = None  # None for every rule.
    key: str | None = None  # None for every key.
    wildcard: bool = False  # Whether a * in the key stands for any text.

    @property
    def id(self) -> str:
        return mute_id(self.rule, self.key, self.wildcard)

    def covers(self, rule: str, key: str, labels: Mapping[str, Any] | None) -> bool:
        """At whatever time. In a wildcard, only * is special."""
        if self.rule not in (None, rule):
            return False
        if self.wildcard:
            return fnmatchcase(key, re.sub(r"[\[?]", r"[\g<0>]", self.key or "*"))
        return self.key in (None, key)


class NarrowMute(Mute, kw_only=True, frozen=True, tag="narrow mute"):
    """A mute that is only for some labels, or that starts later.

    It has a tag of its own so that a release which knows neither skips it, and does not mute more.
    """

    labels: dict[str, str] = {}
    start: int | None = None

    @property
    def id(self) -> str:
        return f"mute-{stable_id(super().id, sorted(self.labels.items()), self.start)}"

    def in_force(self, now: int) -> bool:
        return (self.start or 0) <= now and super().in_force(now)

    def covers(self, rule: str, key: str, labels: Mapping[str, Any] | None) -> bool:
        given = labels or {}
        has_labels = all(key_text(given.get(name)) == text for name, text in self.labels.items())
        return has_labels and super().covers(rule, key, labels)


Action = Ack | Mute | NarrowMute
ACTION: Codec[Action] = Codec("action", Action)


def ack_id(alert_id: str) -> str:
    return f"ack-{alert_id}"


def mute_id(rule: str | None, key: str | None, wildcard: bool = False) -> str:
    return f"mute-{stable_id(rule, key, '*') if wildcard else stable_id(rule, key)}"


def renamed(action: Action, rules: Mapping[str, str]) -> Action:
    """With today's name for its rule. `rules` has that for each former name."""
    if isinstance(action, Mute) and action.rule and action.rule in rules:
        return msgspec.structs.replace(action, rule=rules[action.rule])
    return action


def public_action(action: Action) -> dict[str, Any]:
    shown: dict[str, Any] = msgspec.to_builtins(action)
    until = None if action.until is None else format_time(action.until)
    if isinstance(action, Mute):
        start = shown.pop("start", None)
        shown |= {"type": "mute", "labels": shown.get("labels", {})}
        shown["from"] = None if start is None else format_time(start)
    return shown | {"id": action.id, "time": format_time(action.time), "until": until}


class Actions:
    """The newest action under each id. Every `now` is the wall clock, in epoch milliseconds."""

    def __init__(self, renamed: Mapping[str, str] | None = None) -> None:
        """`renamed` has today's name for each former name of a rule. Mutes are given those."""
        self._renamed = renamed or {}
        self._ids_today: dict[str, str] = {}  # Of the mutes that were made under such a name.
        self._acks: dict[str, Ack] = {}
        self._mutes: dict[tuple[str | None, str | None], Mute] = {}
        self._patterns: dict[str, Mute] = {}  # Those that no rule and key can look up.
        self._by_id: dict[str, Action] = {}

    def apply(self, action_id: str, action: Action | None) -> None:
        """Take one record of the topic. None withdraws the action with that id."""
        if action and (today := renamed(action, self._renamed)) is not action:
            action = today
            self._ids_today[action_id] = action.id
        action_id = self._ids_today.get(action_id, action_id)
        match self._by_id.pop(action_id, None):
            case Ack(alert=alert):
                del self._acks[alert]
            case Mute(wildcard=True) | NarrowMute():
                del self._patterns[action_id]
            case Mute(rule=rule, key=key):
                del self._mutes[rule, key]
        if isinstance(action, Ack):
            self._acks[action.alert] = action
        elif isinstance(action, NarrowMute) or (isinstance(action, Mute) and action.wildcard):
            self._patterns[action.id] = action
        elif isinstance(action, Mute):
            self._mutes[action.rule, action.key] = action
        if action is not None:
            self._by_id[action.id] = action

    def get(self, action_id: str) -> Action | None:
        return self._by_id.get(self._ids_today.get(action_id, action_id))

    def stored_ids(self, action_id: str) -> list[str]:
        """All that must be withdrawn for this action to end."""
        return [action_id, *(old for old, today in self._ids_today.items() if today == action_id)]

    def ack(self, alert_id: str, now: int) -> Ack | None:
        ack = self._acks.get(alert_id)
        return ack if ack and ack.in_force(now) else None

    def mute(
        self, rule: str, key: str, now: int, labels: Mapping[str, Any] | None = None
    ) -> Mute | None:
        """The narrowest mute that covers an alert with this rule, key and labels."""
        if not self._mutes and not self._patterns:
            return None
        exact = self._mutes.get
        wild = [
            m for m in self._patterns.values() if m.in_force(now) and m.covers(rule, key, labels)
        ]
        wild.sort(key=lambda mute: (mute.rule is None, mute.id))
        found = (
            exact((rule, key)),
            exact((None, key)),
            *wild,
            exact((rule, None)),
            exact((None, None)),
        )
        return next((mute for mute in found if mute and mute.in_force(now)), None)

    def mutes(self, now: int) -> Iterator[Mute]:
        """Those that are in force, or are yet to start."""
        every = (*self._mutes.values(), *self._patterns.values())
        return (mute for mute in every if mute.until is None or now < mute.until)

    def __iter__(self) -> Iterator[Action]:
        return iter(self._by_id.values())
