"""Records as their senders wrote them, by column, and how a field is found among them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from models.columns import Column, Columns, Constant, LazyColumns, Rows, picked

SenderRecord = Mapping[str, Any]  # One reading as its sender wrote it.

ABSENT: Any = object()
EACH = "[*]"  # The step of a path that stands for all the items of a list.
_BRACKETS = re.compile(r"""\[(?:(-?\d+)|(['"])([^'"]+)\2)\]""")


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
    dotted = _BRACKETS.sub(lambda it: f".{it[1] or it[3]}", path).replace(EACH, f".{EACH}")
    return dotted.removeprefix("$").lstrip(".").split(".")


def follow(value: Any, steps: Sequence[str]) -> Any:
    """What lies at a path within a record, or ABSENT. All within a null is null."""
    found = value
    for step in steps:
        if type(found) is dict or isinstance(found, Mapping):
            if step in found:
                found = found[step]
            else:
                found = _only_one(*(found[name] for name in spellings(step, found)))
        elif isinstance(found, list) and _is_place(step, len(found)):
            found = found[int(step)]
        else:
            return None if found is None else _by_dotted_name(value, steps)
    return found


def _is_place(step: str, size: int) -> bool:
    return step.removeprefix("-").isdecimal() and -size <= int(step) < size


def _by_dotted_name(value: Any, steps: Sequence[str]) -> Any:
    """A path may end in a name that has dots of its own, as PM2.5 has."""
    for at, step in enumerate(steps[:-1]):
        if type(value) is not dict:
            value = follow(value, [step])
        elif (name := ".".join(steps[at:])) in value:
            return value[name]
        elif (value := value.get(step)) is None:
            break
    return ABSENT


def gather(value: Any, steps: Sequence[str]) -> Any:
    """The list of all that lies at a path with `[*]` in it, or ABSENT if there is no such list.

    An item that lacks the rest of the path has ABSENT in the list.
    """
    if EACH not in steps:
        return ABSENT if (value := follow(value, steps)) is ABSENT else [value]
    at = steps.index(EACH)
    items, rest = follow(value, steps[:at]), steps[at + 1 :]
    if items is ABSENT or items is None:
        return ABSENT if items is ABSENT else [None]
    if not isinstance(items, list):
        # XML, and some firmware, leave out the list around a lone item.
        is_lone = not isinstance(items, Mapping) or (rest and rest[0] in items)
        items = [items] if is_lone else list(items.values())
    if EACH not in rest:
        return [follow(item, rest) for item in items] if rest else items
    found = (gather(item, rest) for item in items)
    return [each for some in found for each in ([ABSENT] if some is ABSENT else some)]


def spellings(name: str, among: Iterable[Any]) -> list[str]:
    """The other names that differ from it only in case or padding."""
    if len(name) == 1:
        return []  # `t` and `T` are usually two different things.
    wanted = name.lower()
    return [n for n in among if n != name and isinstance(n, str) and n.strip().lower() == wanted]


def finder(source: str, *, any_case: bool = True) -> Callable[[Cells], Column]:
    """Finds a column by the sender's name for it, or else by reading that name as a path.

    A path with `[*]` gives what `gather` does.
    """
    first, *rest = steps = path_steps(source)
    descend = gather if EACH in rest else follow

    def find(cells: Cells) -> Column:
        columns, found = cells.columns, None
        if any_case or steps != [source]:
            others = [columns[name] for name in spellings(first, columns)]
            found = _either(columns.get(first), list(map(_only_one, *others)) if others else None)
            if rest and found is not None:
                found = [descend(value, rest) for value in found]
        if descend is follow:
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
