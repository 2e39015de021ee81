"""Finds each record's stamp, as it was sent, in the one or several fields that hold it."""

from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from typing import Any

from feeds.fields.cells import ABSENT, Cells, finder
from feeds.fields.converters import field_converter
from feeds.fields.header_offsets import in_header_offset
from models.columns import Column, Constant, mapped
from models.config.formats import FieldSpec, TimeSpec

Find = Callable[[Cells], Column]


def stamp_finder(specs: Mapping[str, FieldSpec], stamp: TimeSpec | None, any_case: bool) -> Find:
    """It gives None where the stamp is to be computed, or the feed has none."""
    names = stamp.names if stamp else []
    if not stamp or not names or any(specs[name].reduce for name in names if name in specs):
        return lambda cells: Constant(None, cells.size)
    parts = [_part_finder(name, specs.get(name), any_case) for name in names]

    def find_joined(cells: Cells) -> Column:
        return mapped(joined_stamp, *(find(cells) for find in parts))

    sources = [(name in specs and specs[name].from_) or name for name in names]
    find = find_joined if parts[1:] else parts[0]
    return in_header_offset(find, sources, stamp, FieldSpec(type="str"))


def joined_stamp(*parts: Any) -> str | None:
    """None if a part is lacking, as a date alone would pass for midnight."""
    try:
        texts = [part.strip() if type(part) is str else _as_text(part) for part in parts]
    except ValueError:
        return None
    return " ".join(texts) if all(texts) else None


def _as_text(part: Any) -> str:
    """A spreadsheet holds a date as its midnight."""
    if isinstance(part, datetime) and part.time() == time():
        part = part.date()
    if isinstance(part, date | time):
        return part.isoformat()
    if part is ABSENT or not isinstance(part, int | float):
        return ""
    return str(part).removesuffix(".0")


def _part_finder(name: str, spec: FieldSpec | None, any_case: bool) -> Find:
    find = finder((spec and spec.from_) or name, any_case=any_case)
    if not spec or not spec.pattern:
        return find
    as_text = field_converter(FieldSpec(type="str", pattern=spec.pattern))

    def within(cell: Any) -> Any:
        try:
            return as_text(cell)
        except ValueError:
            return cell

    return lambda cells: mapped(within, find(cells))
