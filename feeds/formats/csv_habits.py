"""Settles 1,234, 01/02/2026 and 46023.5 by the rest of the file, or says that nothing does."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from feeds.numbers import decimal_mark, plain_number
from feeds.stamps import numeric_date
from models.config.formats import FieldSpec

_THREE_AFTER_MARK = re.compile(r"[+\u2212-]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)
_DAY_NUMBER = re.compile(r"4\d{4}([.,]\d+)?")  # Days since 1900, for the years 2009 to 2036.


class Ambiguous(Exception):
    """A cell can be read in two ways. The text names the cell and the way out."""


class Habits:
    """How one file writes numbers and dates. The file is read again only if a cell needs it."""

    def __init__(
        self,
        wanted: Mapping[str, FieldSpec],
        decimal: str | None,
        records: Callable[[], Iterable[Mapping[str, Any]]],
        may_have_commas: bool,
    ) -> None:
        plain = {name: spec for name, spec in wanted.items() if not spec.pattern}
        numbers = [name for name, spec in plain.items() if spec.type in ("int", "float")]
        self._numbers = numbers if may_have_commas or decimal else []
        self._dates = [n for n, spec in plain.items() if spec.type == "time" and not spec.format]
        self._unitless = [name for name in self._dates if not wanted[name].unit]
        self._decimal = decimal
        self._records = records

    def settle(self, record: dict[str, Any]) -> None:
        """Rewrite the cells that could be read in two ways. Raises Ambiguous."""
        for name in self._numbers:
            if (cell := record.get(name)) and (match := _THREE_AFTER_MARK.fullmatch(cell)):
                record[name] = plain_number(cell, self._mark(name, cell, match[1]))
        for name in self._dates:
            if (cell := record.get(name)) and (date := numeric_date(cell)):
                try:
                    record[name] = date.as_iso(date.order or _only(self._proofs[name]))
                except ValueError:
                    raise Ambiguous(
                        f"{name} {cell!r} could have the day or the month first; "
                        "give the time a `format`, such as '%d/%m/%Y %H:%M'"
                    ) from None
        for name in self._unitless:
            if _DAY_NUMBER.fullmatch(cell := record.get(name) or "") and name in self._day_numbers:
                raise Ambiguous(
                    f"{name} {cell!r} looks like a spreadsheet's day number; "
                    "save the column as dates, or give the time a `unit`"
                )

    def _mark(self, name: str, cell: str, written: str) -> str:
        if mark := self._decimal or _only(self._proofs[name]):
            return str(mark)
        elsewhere = _only(set().union(*(self._proofs[other] for other in self._numbers)))
        # A point is taken for a thousands separator only on its own column's word.
        if written == "." and elsewhere != ",":
            return "."
        if written == "," and elsewhere:
            return str(elsewhere)
        raise Ambiguous(
            f"{name} {cell!r} could have a decimal mark or a thousands separator; "
            "set `decimal` to ',' or '.' among the csv options"
        )

    @cached_property
    def _day_numbers(self) -> set[str]:
        """The columns of times that hold nothing else."""
        names = set(self._unitless)
        for record in self._records():
            names = {n for n in names if not record.get(n) or _DAY_NUMBER.fullmatch(record[n])}
        return names

    @cached_property
    def _proofs(self) -> dict[str, set[str | None]]:
        proofs: dict[str, set[str | None]] = defaultdict(set)
        for record in self._records():
            for name in self._numbers:
                proofs[name].add(decimal_mark(record.get(name) or ""))
            for name in self._dates:
                if date := numeric_date(record.get(name) or ""):
                    proofs[name].add(date.order)
        return proofs


def _only(proofs: set[str | None]) -> Any:
    proven = proofs - {None}
    return proven.pop() if len(proven) == 1 else None
