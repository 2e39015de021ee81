"""Works out which of the running parts each part of an edited config is. Pure."""

from collections.abc import Mapping
from typing import TypeVar

from msgspec.structs import replace

from models.faults import suggest
from models.history import Kind, Part
from models.times import format_time

P = TypeVar("P", bound=Part)


class Matcher:
    """Gives the parts of one kind their identities, one at a time."""

    def __init__(
        self,
        kind: Kind,
        was: Mapping[str, str | bool | None],
        running: Mapping[str, Part] | None,
        removed: Mapping[str, Part],
        *,
        number: int,
        now: int,
        retention: int,
    ) -> None:
        """`was` has every name in the edited config. `running` is None for a new installation."""
        self.origins: dict[str, str] = {}  # By name, the name that it is running under.
        self.refusals: dict[str, str] = {}
        self._kind, self._was, self._removed = kind, was, removed
        self._is_first, self._running = running is None, running or {}
        self._number, self._now, self._retention = number, now, retention
        self._holders = {old: name for name, it in self._running.items() for old in it.former}
        self._new: dict[str, Part] = {}
        for name in was:
            if origin := self._named_origin(name):
                self.origins[name] = origin

    @property
    def gone(self) -> dict[str, Part]:
        """The running parts that no part of the edited config has turned out to be."""
        return {n: part for n, part in self._running.items() if n not in self.origins.values()}

    def identify(self, name: str, part: P) -> P:
        """The part, with its id and its past."""
        if name not in self.origins and self._was[name] is None:
            twins = [old for old, it in self.gone.items() if it.settings == part.settings]
            if len(twins) == 1:
                self.origins[name] = twins[0]
        if (origin := self.origins.get(name)) is None:
            part = self._new[name] = self._as_new(name, part)
            return part
        old = self._running[origin]
        former = old.former if origin == name else old.former | {origin: self._now}
        former = {each: time for each, time in former.items() if each not in self._was}
        return replace(part, id=old.id, since=old.since, former=former)

    def suspects(self) -> dict[str, list[str]]:
        """For new parts, the removed ones that each may be, renamed and edited at once."""
        found = {
            name: [old for old, it in self.gone.items() if _is_akin(it, part)]
            for name, part in self._new.items()
            if self._was[name] is None
        }
        return {name: olds for name, olds in found.items() if olds}

    def _named_origin(self, name: str) -> str | None:
        was, kind = self._was[name], self._kind
        if not isinstance(was, str) or was == name:
            if name in self._running:
                return name
            holder = self._holders.get(name)
            if holder and was is None and holder not in self._was:
                return self._unclaimed(name, holder)
            if holder:
                self._check_reuse(name, holder)
            return None
        origin = was if was in self._running else self._holders.get(was)
        if name in self._running and (origin in (name, None) or was in self._running[name].former):
            return name
        if name in self._running:
            self.refusals[name] = (
                f"a {kind} {name} is running already, so it cannot be {was} too; delete `was`, "
                f"or remove {name} in one edit and rename {was} in the next"
            )
        elif origin in self._was:
            self.refusals[name] = (
                f"{origin} is still in the config, and its history cannot belong to two; delete "
                f"`was` if {name} is a copy, or else give the new {origin} another name"
            )
        elif origin:
            self._check_reuse(name, self._holders.get(name, origin), unless=origin)
            return self._unclaimed(name, origin)
        elif was not in self._removed and self.gone.keys() - self._was.keys():
            remedy = suggest(was, self.gone.keys() - self._was.keys())
            self.refusals[name] = f"`was` names no {kind} that is running; {remedy}"
        return name if name in self._running else None

    def _unclaimed(self, name: str, origin: str) -> str | None:
        if rival := next((each for each, old in self.origins.items() if old == origin), None):
            self.refusals[name] = f"{rival} was {origin} too; write `was: false` on the copy"
            return None
        return origin

    def _check_reuse(self, name: str, holder: str, unless: str = "") -> None:
        if holder == unless:
            return
        if (free_at := self._running[holder].former[name] + self._retention) > self._now:
            self.refusals[name] = (
                f"{holder} was called {name}, and what is stored under that name is its own "
                f"until {format_time(free_at)}; choose another name"
            )

    def _as_new(self, name: str, part: P) -> P:
        was = self._was[name]
        former = {was: self._now} if isinstance(was, str) and was not in self._was else {}
        first_name = next(iter(former), name)
        since = 0 if self._is_first else self._now
        # What a removed rule had is deleted, and its alerts' ids must not come again.
        if self._kind != "rule" and was is not False and (old := self._removed.get(first_name)):
            former = {each: t for each, t in (old.former | former).items() if each not in self._was}
            return replace(part, id=old.id, since=since, former=former)
        known = self._running, self._removed, self._new
        taken = {it.id for each in known for it in each.values()}
        taken.update(self._removed)  # Only the last to have had each name is remembered.
        id_ = f"{first_name}.{self._number}" if first_name in taken else first_name
        return replace(part, id=id_, since=since, former=former)


def _is_akin(old: Part, new: Part) -> bool:
    """Format version 1 may have left no more of a part than its name."""
    shares_input = not set(old.inputs).isdisjoint(new.inputs)
    return old.type in (new.type, "") and (shares_input or not old.inputs)
