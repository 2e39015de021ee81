"""The UTC offset that a table's header gives for a column of times, as in `Time, GMT-07:00`."""

import re
from collections.abc import Callable, Sequence
from datetime import timedelta, timezone
from functools import cache
from typing import Any

from feeds.fields.cells import Cells
from feeds.fields.converters import field_converter
from feeds.fields.stamps import RFC_822_HOURS, stamp_reader
from models.columns import Column, mapped
from models.config.formats import FieldSpec, StampStyle
from models.times import to_datetime

# A hidden column of this name and a sender's has that column's offset, in minutes.
OFFSET_OF = "\0offset:"
OFFSET = re.compile(
    r"(?:(?<![a-z])(?:GMT|UTC) ?|\((?=[+-]\d\d:?\d\d\)))"
    r"([+\u2212\u2013-]) ?([01]?\d)(?::?([0-5]\d)|[.,](0|5|75)0?)?(?![\d:])",
    re.IGNORECASE,
)
INITIALS = re.compile(rf"(?<![A-Za-z])({'|'.join(RFC_822_HOURS)})(?![A-Za-z])")
# An offset that has lost its sign, or initials that several zones or both seasons go by.
UNCLEAR_ZONE = re.compile(
    r"(?<![A-Za-z])(?:(?i:GMT|UTC)[ _.]+0?[1-9]\d?(?:[:_. ]?\d\d)?"
    r"|[CE]ES?T|WEST|MES?Z|BST|IST|JST|KST|MSK|SAST|HST|A[ECWK]?[SD]T|NZ[SD]T)(?![A-Za-z\d])"
)


def offset_in(text: str) -> int | None:
    if not (found := OFFSET.search(text)):
        return None
    sign, hours, minutes, fraction = found.groups()
    size = int(hours) * 60 + (int(minutes) if minutes else round(float(f".{fraction or 0}") * 60))
    return size if sign == "+" else -size


def offset_by_initials(text: str) -> int | None:
    """Of the zones that RFC 822 names, such as PDT."""
    return RFC_822_HOURS[found[1]] * 60 if (found := INITIALS.search(text)) else None


def in_header_offset(
    find: Callable[[Cells], Column], sources: Sequence[str], style: StampStyle, spec: FieldSpec
) -> Callable[[Cells], Column]:
    """Gives instants in place of the cells that have an offset, in the first source that has.

    `spec` has the `pattern` and `missing` that are to be applied first.
    """
    as_text = field_converter(FieldSpec(type="str", pattern=spec.pattern, missing=spec.missing))

    @cache
    def reader(minutes: int) -> Callable[[Any], int | None]:
        return stamp_reader(style, zone=timezone(timedelta(minutes=minutes)))

    def instant(cell: Any, *offsets: Any) -> Any:
        minutes = next((each for each in offsets if type(each) is int), None)
        try:
            ms = None if minutes is None else reader(minutes)(as_text(cell))
        except ValueError:
            return cell
        return cell if ms is None else to_datetime(ms)

    def find_instants(cells: Cells) -> Column:
        offsets = [cells.columns[OFFSET_OF + s] for s in sources if OFFSET_OF + s in cells.columns]
        return mapped(instant, find(cells), *offsets) if offsets else find(cells)

    return find_instants
