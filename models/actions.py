"""What operators do about alerts: the records of NAME.actions, each keyed by what it covers."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from models.outputs import stable_id
from models.times import format_time
from models.versioned import Codec


class _Action(Struct, kw_only=True, frozen=True):
    by: str
    why: str
    time: int
    until: int | None = None  # None for ever.

    def in_force(self, now: int) -> bool:
        # `time` is left out of this: it comes from the clock of whoever wrote the action.
        return self.until is None or now < self.until


class Ack(_Action, kw_only=True, frozen=True, tag="ack"):
    """Somebody has this incident in hand."""

    alert: str

    @property
    def id(self) -> str:
        return ack_id(self.alert)


class Mute(_Action, kw_only=True, frozen=True, tag="mute"):
    """Tell nobody of these alerts. They still fire, and are still stored and shown."""

    rule: str | None = None  # None for every rule.
    key: str | None = None  # None for every key.

    @property
    def id(self) -> str:
        return mute_id(self.rule, self.key)


Action = Ack | Mute
ACTION: Codec[Action] = Codec("action", Action)


def ack_id(alert_id: str) -> str:
    return f"ack-{alert_id}"


def mute_id(rule: str | None, key: str | None) -> str:
    return f"mute-{stable_id(rule, key)}"


def public_action(action: Action) -> dict[str, Any]:
    shown: dict[str, Any] = msgspec.to_builtins(action)
    until = None if action.until is None else format_time(action.until)
    return shown | {"id": action.id, "time": format_time(action.time), "until": until}


class Actions:
    """The newest action under each id. Every `now` is the wall clock, in epoch milliseconds."""

    def __init__(self) -> None:
        self._acks: dict[str, Ack] = {}
        self._mutes: dict[tuple[str | None, str | None], Mute] = {}
        self._by_id: dict[str, Action] = {}

    def apply(self, action_id: str, action: Action | None) -> None:
        """Take one record of the topic. None withdraws the action with that id."""
        match self._by_id.pop(action_id, None):
            case Ack(alert=alert):
                del self._acks[alert]
            case Mute(rule=rule, key=key):
                del self._mutes[rule, key]
        if isinstance(action, Ack):
            self._acks[action.alert] = action
        elif isinstance(action, Mute):
            self._mutes[action.rule, action.key] = action
        if action is not None:
            self._by_id[action.id] = action

    def get(self, action_id: str) -> Action | None:
        return self._by_id.get(action_id)

    def ack(self, alert_id: str, now: int) -> Ack | None:
        ack = self._acks.get(alert_id)
        return ack if ack and ack.in_force(now) else None

    def mute(self, rule: str, key: str, now: int) -> Mute | None:
        """The narrowest mute that covers this rule and key."""
        if self._mutes:
            for scope in ((rule, key), (None, key), (rule, None), (None, None)):
                if (mute := self._mutes.get(scope)) and mute.in_force(now):
                    return mute
        return None

    def mutes(self, now: int) -> Iterator[Mute]:
        return (mute for mute in self._mutes.values() if mute.in_force(now))
