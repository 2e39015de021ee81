"""Faults in a config: where, what, and the way out."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

KeyPath = tuple[str | int, ...]
# The faults that code must tell from the rest.
FaultKind = Literal["unknown_key", "missing_key", "unknown_function"]


@dataclass(frozen=True, slots=True)
class Fault:
    """One error or warning about a config, with its place and its remedy."""

    path: KeyPath  # Such as ("rules", "too_warm", "when").
    problem: str
    remedy: str = ""
    warning: bool = False
    file: str = ""  # This and `line` are filled in by `Document.locate`.
    line: int = 0
    kind: FaultKind | None = None
    names: tuple[str, ...] = ()  # The keys, fields or entries that it finds absent or unfit.
    meant: str | None = None  # For an unknown key, the known one that is closest.

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        kind = "warning" if self.warning else ""
        what = f"{self.problem}; {self.remedy}" if self.remedy else self.problem
        return ": ".join(filter(None, (place, kind, ".".join(map(str, self.path)), what)))


class ConfigError(Exception):
    """A config cannot be used. This carries every fault that was found."""

    def __init__(self, *faults: Fault) -> None:
        super().__init__("\n".join(map(str, faults)))
        self.faults = list(faults)


class UserError(Exception):
    """Something that the user can mend. The message names the cause and the way out."""


def closest(name: str, known: Iterable[str]) -> str | None:
    by_lower_case = {known_name.lower(): known_name for known_name in sorted(known)}
    # Swapped letters are the commonest slip, and difflib would take "form" for "format".
    swapped = [known_name for known_name in by_lower_case if sorted(known_name) == sorted(name)]
    close = swapped or difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return by_lower_case[close[0]] if close else None


def suggest(name: str, known: Iterable[str]) -> str:
    """The remedy for an unknown name."""
    names = sorted(known)
    if close := closest(name, names):
        return f"did you mean {close!r}?"
    return f"choose from {', '.join(names)}" if names else "none is defined"
