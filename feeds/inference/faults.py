"""Why a model cannot be used at all, or has no answer for one reading."""

from typing import Literal, NamedTuple


class Unfit(Exception):
    """A model and its step do not go together. `key` is the setting to look at."""

    def __init__(self, key: str, problem: str, remedy: str) -> None:
        super().__init__(f"{problem}; {remedy}")
        self.key, self.problem, self.remedy = key, problem, remedy


class NoAnswer(NamedTuple):
    """Stands in for one reading's answer."""

    kind: Literal["unasked", "unreadable", "failed"]  # The reading's flag begins with it.
    reason: str = ""


UNASKED = NoAnswer("unasked")
