"""Settles 1,234, 01/02/2026 and 46023.5 by the rest of the file, or says that nothing does."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from feeds.fields.numbers import decimal_mark, plain_number
from feeds.fields.stamps import numeric_date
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

    def settle(self, columns: dict[str, Sequence[Any]]) -> dict[int, str]:
        """Rewrites the cells that could be read in two ways. Gives each row's first doubt."""
        doubts: dict[int, str] = {}
        ways = (self._numbers, self._number), (self._dates, self._date), (self._unitless, self._day)
        for names, settled in ways:
            for name in filter(columns.__contains__, names):
                columns[name] = cells = list(columns[name])
                for row, cell in enumerate(cells):
                    try:
                        cells[row] = cell and settled(name, cell)
                    except Ambiguous as doubt:
                        doubts.setdefault(row, str(doubt))
        return doubts

    def _number(self, name: str, cell: str) -> str:
        match = _THREE_AFTER_MARK.fullmatch(cell)
        return plain_number(cell, self._mark(name, cell, match[1])) if match else cell

    def _date(self, name: str, cell: str) -> str:
        if not (date := numeric_date(cell)):
            return cell
        try:
            return date.as_iso(date.order or _only(self._proofs[name]))
        except ValueError:
            raise Ambiguous(
                f"{name} {cell!r} could have the day or the month first; "
                "give the time a `format`, such as '%d/%m/%Y %H:%M'"
            ) from None

    def _day(self, name: str, cell: str) -> str:
        if _DAY_NUMBER.fullmatch(cell) and name in self._day_numbers:
            raise Ambiguous(
                f"{name} {cell!r} looks like a spreadsheet's day number; "
                "save the column as dates, or give the time a `unit`"
            )
        return cell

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
