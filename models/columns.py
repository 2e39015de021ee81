"""Columns: the values of one field in many rows, and the few operations that the engine needs.

A column is a list, a tuple or a range, or one of two forms for values that repeat. Work on those
two is done once for each different value. A column is never changed once it is made.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, count, islice, repeat
from operator import itemgetter
from typing import Any, Protocol

from msgspec import Struct

Rows = Sequence[int]  # Positions in a column, in the order in which they are wanted.


class Column(Protocol):
    """One field's values, a row at a time."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def __getitem__(self, row: int, /) -> Any: ...


Columns = Mapping[str, Column]


class Constant(Struct, gc=False):
    """A column with one value in every row."""

    value: Any
    size: int

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[Any]:
        return repeat(self.value, self.size)

    def __getitem__(self, row: int) -> Any:
        return self.value


class Coded(Struct, gc=False):
    """A dictionary-encoded column: each row has the position of its value. All values are used."""

    values: Sequence[Any]
    codes: bytes | Sequence[int]

    def __len__(self) -> int:
        return len(self.codes)

    def __iter__(self) -> Iterator[Any]:
        return iter(picked(self.values, self.codes))

    def __getitem__(self, row: int) -> Any:
        return self.values[self.codes[row]]


_SHORT_FORMS = Constant, Coded


class LazyColumns(Mapping[str, Column]):
    """Named columns, each of which is made when it is first read."""

    def __init__(self, names: Collection[str], make: Callable[[str], Column]) -> None:
        self._names, self._make = names, make
        self._made: dict[str, Column] = {}

    def __getitem__(self, name: str) -> Column:
        if name not in self._made:
            if name not in self._names:
                raise KeyError(name)
            self._made[name] = self._make(name)
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def picked(container: Any, keys: Collection[Any]) -> Sequence[Any]:
    """`container[key]` for each key."""
    return itemgetter(*keys)(container) if len(keys) > 1 else [container[key] for key in keys]


def coded(column: Column) -> Column:
    """The column in its shortest form. Equal values must be alike, as 1 and 1.0 are not."""
    if len(column) == 1:
        return Constant(column[0], 1)
    # If the first value does not come again, few do, and hashing them all would be wasted.
    if not column or isinstance(column, _SHORT_FORMS) or column[0] not in islice(column, 1, None):
        return column
    numbers: defaultdict[Any, int] = defaultdict(count().__next__)
    codes = picked(numbers, column)  # type: ignore[arg-type]
    if len(numbers) == 1:
        return Constant(column[0], len(column))
    if 2 * len(numbers) > len(column):
        return column
    return Coded(list(numbers), bytes(codes) if len(numbers) <= 256 else codes)


def constant_if_equal(values: Sequence[Any]) -> Column:
    """As `coded`, for values that cannot be hashed, or that are either all equal or seldom."""
    is_constant = values and values[0] == values[-1] and values.count(values[0]) == len(values)
    return Constant(values[0], len(values)) if is_constant else values


def values_of(column: Column) -> Sequence[Any]:
    """Every value that the column has, at least once."""
    if isinstance(column, Constant):
        return [column.value]
    return column.values if isinstance(column, Coded) else column  # type: ignore[return-value]


def with_values(column: Column, values: Sequence[Any]) -> Column:
    """A column of the same form, with these in place of its `values_of`."""
    if isinstance(column, Constant):
        return Constant(values[0], column.size)
    return Coded(values, column.codes) if isinstance(column, Coded) else values


def common_form(columns: Iterable[Column]) -> Column | None:
    """Of columns whose values change in the same rows, one that shows where. Otherwise None."""
    form: Column | None = None
    for column in columns:
        if isinstance(column, Constant):
            form = column if form is None else form
        elif not isinstance(column, Coded):
            return None
        elif not isinstance(form, Coded):
            form = column
        elif column.codes is not form.codes and column.codes != form.codes:
            return None
    return form


def mapped(function: Callable[..., Any], *columns: Column) -> Column:
    """The function's result for each row. It must be pure, since equal rows may share a call."""
    if (form := common_form(columns)) is None:
        return list(map(function, *columns))
    return with_values(form, list(map(function, *_shortened(columns, form))))


def distinct(*columns: Column) -> set[tuple[Any, ...]]:
    """The different rows."""
    form = common_form(columns)
    return set(zip(*(columns if form is None else _shortened(columns, form)), strict=True))


def _shortened(columns: Sequence[Column], form: Column) -> list[Iterable[Any]]:
    size = len(values_of(form))
    return [repeat(c.value, size) if isinstance(c, Constant) else values_of(c) for c in columns]


def bounds(column: Column) -> tuple[Any, Any]:
    """The least value and the greatest. Times come nearly in order, which sorts in one pass."""
    ordered = sorted(values_of(column))
    return ordered[0], ordered[-1]


def rows_where(truths: Column) -> Rows:
    if not any(values := values_of(truths)):
        return ()
    return range(len(truths)) if all(values) else list(compress(count(), truths))


def rising(values: Sequence[Any]) -> Rows:
    """The rows in the order of their values. Equal ones keep their own."""
    return sorted(range(len(values)), key=values.__getitem__)


def rows_by_value(column: Column) -> dict[Any, Rows]:
    if len(set(values_of(column))) == 1:
        return {column[0]: range(len(column))}
    found: defaultdict[Any, Any] = defaultdict(list)
    for row, value in enumerate(column):
        found[value].append(row)
    return found


def joined(columns: Sequence[Column]) -> Column:
    """One after another."""
    first = columns[0]
    if all(isinstance(each, Constant) and each.value is first[0] for each in columns):
        return Constant(first[0], sum(map(len, columns)))
    return list(chain.from_iterable(columns))


class Selection:
    """Takes the same rows, at least one, from each column that it is called with."""

    def __init__(self, rows: Rows) -> None:
        self._size = len(rows)
        is_stretch = len(rows) == 1 or (isinstance(rows, range) and rows.step == 1)
        self._pick: Any = (
            itemgetter(slice(rows[0], rows[-1] + 1)) if is_stretch else itemgetter(*rows)
        )
        # What has been taken, by the id of its column or codes, which it keeps from being reused.
        self._taken: dict[int, tuple[Any, object]] = {}

    def __call__(self, column: Column) -> Column:
        """A column that is given twice gives the same one twice."""
        if isinstance(column, Constant):
            return Constant(column.value, self._size)
        if not isinstance(column, Coded):
            if id(column) not in self._taken:
                self._taken[id(column)] = self._pick(column), column
            return self._taken[id(column)][0]  # type: ignore[no-any-return]
        if id(codes := column.codes) not in self._taken:
            self._taken[id(codes)] = coded(self._pick(codes)), codes
        used, _ = self._taken[id(codes)]
        return with_values(used, picked(column.values, values_of(used)))

    def of_all(self, columns: Columns) -> dict[str, Column]:
        return {name: self(column) for name, column in columns.items()}


class RowReader:
    """Reads single rows of some columns, for less than indexing each column would cost."""

    def __init__(self, columns: Iterable[Column]) -> None:
        numbered = list(enumerate(columns))
        self._first = [column[0] for _, column in numbered]
        self._coded = [(n, c.values, c.codes) for n, c in numbered if isinstance(c, Coded)]
        self._plain = [(n, c) for n, c in numbered if not isinstance(c, _SHORT_FORMS)]

    def __call__(self, row: int) -> list[Any]:
        found = self._first.copy()
        for number, column in self._plain:
            found[number] = column[row]
        for number, values, codes in self._coded:
            found[number] = values[codes[row]]
        return found
