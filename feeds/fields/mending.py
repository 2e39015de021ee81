"""Converts a column whole, and mends by hand only the values that a library refuses."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from feeds.fields.cells import ABSENT

Whole = Callable[[Sequence[Any]], Sequence[Any]]  # It raises ValueError or TypeError to refuse.

_STRETCH = 32


def mended(
    whole: Whole | None, single: Callable[[Any], Any], cells: Sequence[Any]
) -> tuple[Sequence[Any], bool]:
    """The values, and whether `whole` gave all of them. To `single`, what is absent is None."""
    if whole:
        try:
            return whole(cells), True
        except (ValueError, TypeError):
            pass
    cells = [None if cell is ABSENT else cell for cell in cells]
    if not whole:
        return list(map(single, cells)), False
    with suppress(ValueError, TypeError):
        return whole(cells), True
    values: list[Any] = []
    for start in range(0, len(cells), _STRETCH):
        stretch = cells[start : start + _STRETCH]
        try:
            values += whole(stretch)
        except (ValueError, TypeError):
            values += map(single, stretch)
    return values, False
