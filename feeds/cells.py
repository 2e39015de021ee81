"""Records as their senders wrote them, by column, and how a field is found among them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from models.columns import Column, Columns, Constant, LazyColumns, Rows, picked

SenderRecord = Mapping[str, Any]  # One reading as its sender wrote it.

ABSENT: Any = object()


class Cells(NamedTuple):
    """Some records' untyped values, by the sender's names. A record that lacks one has ABSENT."""

    size: int
    columns: Columns

    @classmethod
    def of(cls, records: Sequence[SenderRecord]) -> Self:
        names: set[str] = set().union(*records)
        return cls(len(records), LazyColumns(names, lambda n: [r.get(n, ABSENT) for r in records]))

    def only(self, rows: Rows) -> "Cells":
        return Cells(len(rows), LazyColumns(self.columns, lambda n: picked(self.columns[n], rows)))


def path_steps(path: str) -> list[str]:
    return re.sub(r"\[(\d+)\]", r".\1", path).removeprefix("$").lstrip(".").split(".")


def follow(value: Any, steps: Sequence[str]) -> Any:
    """What lies at a path within a record, or ABSENT."""
    for step in steps:
        if type(value) is dict or isinstance(value, Mapping):
            if step in value:
                value = value[step]
            else:
                value = _only_one(*(value[name] for name in spellings(step, value)))
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return ABSENT
    return value


def spellings(name: str, among: Iterable[Any]) -> list[str]:
    """The other names that differ from it only in case or padding."""
    if len(name) == 1:
        return []  # `t` and `T` are usually two different things.
    wanted = name.lower()
    return [n for n in among if n != name and isinstance(n, str) and n.strip().lower() == wanted]


def finder(source: str, *, any_case: bool = True) -> Callable[[Cells], Column]:
    """Finds a column by the sender's name for it, or else by reading that name as a path."""
    first, *rest = steps = path_steps(source)

    def find(cells: Cells) -> Column:
        columns, found = cells.columns, None
        if any_case or steps != [source]:
            others = [columns[name] for name in spellings(first, columns)]
            found = _either(columns.get(first), list(map(_only_one, *others)) if others else None)
            if rest and found is not None:
                found = [follow(value, rest) for value in found]
        found = _either(columns.get(source), found)
        return Constant(ABSENT, cells.size) if found is None else found

    return find


def _only_one(*values: Any) -> Any:
    present = [value for value in values if value is not ABSENT]
    return present[0] if len(present) == 1 else ABSENT


def _either(best: Column | None, other: Column | None) -> Column | None:
    if best is None or other is None or best is other:
        return other if best is None else best
    return [b if a is ABSENT else a for a, b in zip(best, other, strict=True)]
