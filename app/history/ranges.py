"""A stretch of history, as a user writes it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from models.times import parse_duration, parse_time

_EARLIEST = ("start", "beginning", "earliest", "all")
_LATEST = ("end", "latest", "now")
_OFFSET = re.compile(r"(?:(\d{1,9})[:=@])?(\d{1,18})")


@dataclass(frozen=True, slots=True)
class Offsets:
    """One end of a range, given as Kafka offsets."""

    by_partition: Mapping[int | None, int]  # None stands for every partition not named.

    def of(self, partition: int) -> int | None:
        return self.by_partition.get(partition, self.by_partition.get(None))


@dataclass(frozen=True, slots=True)
class Earliest:
    """The oldest record that Kafka still has."""


# A number is a time at which records were written to Kafka, and not a reading's stamp.
Bound = int | Offsets | Earliest


@dataclass(frozen=True, slots=True)
class Range:
    """A stretch of history from `start` up to, but not including, `end`.

    By default, it is all that is retained.
    """

    start: Bound | None = None
    end: Bound | None = None


@dataclass(frozen=True, slots=True)
class Passage:
    """A range that is to be run through the rules again."""

    span: Range
    from_raw: bool = False
    warm: int | None = None  # How much of what came before is read for its state. By default, all.


def parse_moment(text: str, now: int) -> int:
    """A time, or a duration ago. Raises ValueError, as the next two do."""
    words = text.strip().lower()
    if words in _LATEST:
        return now
    with suppress(ValueError, OverflowError):
        ago = words.removeprefix("now").removeprefix("-").removesuffix("ago").strip()
        return max(0, now - parse_duration(ago))
    with suppress(ValueError, OverflowError):
        return max(0, parse_time(words.upper().removesuffix(" UTC")))
    raise ValueError(f"{text!r} is not a time; write it like 2026-01-31T08:00Z, or 2h for 2 h ago")


def parse_offsets(text: str) -> Offsets:
    found = [_OFFSET.fullmatch(part) for part in re.split(r"[,\s]+", text.strip())]
    if not all(found):
        raise ValueError(f"{text!r} is not offsets; write PARTITION:OFFSET pairs, like 0:120,1:98")
    return Offsets({int(m[1]) if m[1] else None: int(m[2]) for m in found if m})


def parse_bound(text: str, now: int) -> Bound:
    if text.strip().lower() in _EARLIEST:
        return Earliest()
    with suppress(ValueError):
        return parse_offsets(re.sub(r"^(offsets?[:=]|@)", "", text))
    try:
        return parse_moment(text, now)
    except ValueError as error:
        raise ValueError(f"{error}, or give offsets like 0:120,1:98") from None
