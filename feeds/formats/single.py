"""Reads many messages into columns, for a format that can tell a message of just one record."""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress, count
from typing import TypeVar

from feeds.fields.cells import Cells, SenderRecord
from feeds.formats.base import ReadEach, Undecodable
from models.columns import Rows

T = TypeVar("T")


def read_singles(parse: Callable[[bytes], SenderRecord | None]) -> ReadEach:
    """`parse` gives None, or raises ValueError or Undecodable, for any other message."""

    def read_each(payloads: Sequence[bytes]) -> tuple[Rows, Cells]:
        rows, records = parse_each(parse, payloads)
        return rows, Cells.of(records)

    return read_each


def parse_each(
    parse: Callable[[bytes], T | None], payloads: Sequence[bytes]
) -> tuple[Rows, list[T]]:
    """The rows that it could parse, and what it made of them."""
    parsed: list[T | None] = []
    rest = iter(payloads)
    while len(parsed) < len(payloads):
        try:
            parsed += map(parse, rest)
        except (ValueError, RecursionError, Undecodable):
            parsed.append(None)
    return present(parsed)


def present(values: Iterable[T | None]) -> tuple[Rows, list[T]]:
    """The rows of the values that are not None, and those values."""
    found = list(values)
    is_there = [value is not None for value in found]
    rows = range(len(found)) if all(is_there) else list(compress(count(), is_there))
    return rows, [value for value in found if value is not None]
