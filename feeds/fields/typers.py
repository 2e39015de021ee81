"""Gives a feed's fields their types, a column at a time.

A library converts a whole column. Where it refuses one, the values near the fault are read singly,
by `fields.py`, which knows what senders and spreadsheets do to a value.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Annotated, Any

import msgspec

from feeds.fields.cells import ABSENT, Cells, finder
from feeds.fields.converters import MAX_FLOAT, converter, field_converter, missing_numbers, scaler
from feeds.fields.header_offsets import in_header_offset
from feeds.fields.mending import Whole, mended
from feeds.fields.numbers import whole_number
from feeds.fields.stamps import moments_at_once
from models.columns import Column, Constant, coded, mapped, rows_where, values_of, with_values
from models.config.formats import FieldSpec
from models.faults import ConfigError, Fault, KeyPath

# Gives the fields, and each row's flags.
Typer = Callable[[Cells], tuple[dict[str, Column], Column]]
# Gives the typed column, and the rows in which it was invalid.
_ColumnTyper = Callable[[Column], tuple[Column, Sequence[int]]]

_INVALID: Any = object()
_INTS = list[Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | None]
# msgspec reads text such as "60.0" through a float, which is exact only so far.
_QUOTED_INTS = list[Annotated[int, msgspec.Meta(gt=-(2**53), lt=2**53)] | None]
_FLOATS = list[Annotated[float, msgspec.Meta(ge=-MAX_FLOAT, le=MAX_FLOAT)] | None]
_LISTS = list[_FLOATS | None]
_BOOLS = list[bool | None]
_TEXTS = list[str | None]
# Each takes at least one value.
_REDUCERS: dict[str | None, Callable[[Sequence[Any]], Any]] = {
    "min": min,
    "max": max,
    "sum": lambda some: whole_number(sum(some)) if type(some[0]) is int else math.fsum(some),
    "mean": lambda some: math.fsum(some) / len(some),
    "first": lambda some: some[0],
    "last": lambda some: some[-1],
}


def typer(specs: Mapping[str, FieldSpec], path: KeyPath = (), *, any_case: bool = True) -> Typer:
    """Raises ConfigError for a `default` that does not suit its field."""
    defaults = _defaults(specs, path)
    plan = []
    for name, find in finders(specs, any_case).items():
        spec = specs[name]
        if spec.type == "time":
            find = in_header_offset(find, [spec.from_ or name], spec, spec)
        build = {None: _column_typer, "count": _counter}.get(spec.reduce, _list_typer)
        plan.append((name, find, build(spec, defaults[name])))

    def type_cells(cells: Cells) -> tuple[dict[str, Column], Column]:
        data, flags = {}, Constant((), cells.size)
        for name, find, convert in plan:
            data[name], invalid = convert(find(cells))
            if invalid:
                flags = flagged(flags, invalid, f"invalid:{name}")
        return data, flags

    return type_cells


def finders(specs: Mapping[str, FieldSpec], any_case: bool) -> dict[str, Callable[[Cells], Column]]:
    """For each field, what finds its cells. Two names that differ only in case are kept apart."""
    sources = {name: spec.from_ or name for name, spec in specs.items()}
    alike = Counter(map(str.lower, set(sources.values())))
    return {
        name: finder(source, any_case=any_case and alike[source.lower()] == 1)
        for name, source in sources.items()
    }


def flagged(flags: Column, rows: Sequence[int], *more: str) -> Any:
    """The flags, with more in these rows."""
    if len(rows) == len(flags):
        return mapped(lambda old: old + more, flags)
    changed = list(flags)
    for row in rows:
        changed[row] += more
    return coded(changed)


def _list_typer(spec: FieldSpec, default: Any) -> _ColumnTyper:
    """For a column of lists. Their items are typed together, and each list is then reduced."""
    type_items = _column_typer(spec, None)
    reduce = _or_invalid(_REDUCERS[spec.reduce])

    def one_value(items: list[Any]) -> Any:
        if not (known := [each for each in items if each is not None]):
            return None
        if spec.reduce in ("first", "last") or _INVALID not in known:
            return reduce(known)
        return _INVALID

    def convert(cells: Column) -> tuple[Column, Sequence[int]]:
        lists = [() if each is ABSENT else each for each in cells]
        flat = list(chain.from_iterable(lists))
        typed, invalid = type_items(flat) if flat else (flat, ())
        items = list(typed)
        for at in invalid:
            items[at] = _INVALID
        rest = iter(items)
        return _finished([one_value(list(islice(rest, len(it)))) for it in lists], default, False)

    return convert


def _counter(spec: FieldSpec, default: Any) -> _ColumnTyper:
    """For a column of lists, whose items may be of any type. It counts those that are known."""
    as_text = _or_invalid(field_converter(FieldSpec(type="str", missing=spec.missing)))
    type_counts = _column_typer(spec.model_copy(update={"missing": []}), default)

    def count(items: Any) -> int | None:
        if items is ABSENT:
            return None
        sent = [each for each in items if each is not None and each is not ABSENT]
        return sum(as_text(each) is not None for each in sent) if spec.missing else len(sent)

    return lambda cells: type_counts(mapped(count, cells))


def _finished(column: Column, default: Any, is_sound: bool) -> tuple[Column, Sequence[int]]:
    if default is not None:
        column = mapped(lambda value: default if value is None else value, column)
    if is_sound or _INVALID not in values_of(column):
        return column, ()
    invalid = rows_where(mapped(lambda value: value is _INVALID, column))
    return mapped(lambda value: None if value is _INVALID else value, column), invalid


def _column_typer(spec: FieldSpec, default: Any) -> _ColumnTyper:
    whole, single = _at_once(spec), _or_invalid(field_converter(spec))

    repeats = spec.type == "int" and not scaler(spec)  # As ids do.

    def convert(cells: Column) -> tuple[Column, Sequence[int]]:
        if spec.type in ("str", "bool") or spec.pattern:
            cells = _coded_if_text(cells)
        values, is_sound = mended(whole, single, values_of(cells))
        column = with_values(cells, values)
        if repeats and is_sound:
            column = coded(column)
        return _finished(column, default, is_sound)

    return convert


def _at_once(spec: FieldSpec) -> Whole | None:
    """What the library gives must be what `field_converter` would."""
    if spec.pattern or (spec.missing and spec.type not in ("int", "float")):
        return None
    ways: dict[str, Whole | None] = {
        "int": _whole_numbers,
        "float": partial(msgspec.convert, type=_FLOATS, strict=False),
        "list": partial(msgspec.convert, type=_LISTS),
        "bool": partial(msgspec.convert, type=_BOOLS),
        "str": _texts,
        "time": None if spec.zone else moments_at_once(spec),
    }
    convert, missing, scale = ways.get(spec.type), missing_numbers(spec), scaler(spec)
    if not convert or not (missing or scale):
        return convert

    def convert_with_options(cells: Sequence[Any]) -> Sequence[Any]:
        numbers = convert(cells)
        if missing:
            numbers = [None if number in missing else number for number in numbers]
        if not scale:
            return numbers
        short = coded(numbers)
        return list(with_values(short, scale(values_of(short))))

    return convert_with_options


def _whole_numbers(cells: Sequence[Any]) -> Any:
    try:
        msgspec.convert(cells, _INTS)
    except ValueError:
        return msgspec.convert(cells, _QUOTED_INTS, strict=False)
    return cells  # The same column, which may be the stamps too, and is then stored once.


def _texts(cells: Sequence[Any]) -> Any:
    texts = msgspec.convert(cells, _TEXTS)
    "".join(filter(None, texts)).encode()  # Refuses half of a surrogate pair.
    return texts


def _coded_if_text(cells: Column) -> Column:
    try:
        short = coded(cells)
    except (TypeError, ValueError):  # A plugin's values may be of any type.
        return cells
    is_text = short is cells or all(
        type(v) is str or v is None or v is ABSENT for v in values_of(short)
    )
    return short if is_text else cells


def _or_invalid(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def attempt(value: Any) -> Any:
        try:
            return convert(value)
        except (ValueError, ArithmeticError, TypeError):
            return _INVALID

    return attempt


def _defaults(specs: Mapping[str, FieldSpec], path: KeyPath) -> dict[str, Any]:
    defaults, faults = {}, []
    for name, spec in specs.items():
        try:
            defaults[name] = converter(spec.type, spec)(spec.default)
        except ValueError:
            problem = f"{spec.default!r} is not of type {spec.type}"
            faults.append(Fault((*path, name, "default"), problem, "change it, or the type"))
    if faults:
        raise ConfigError(*faults)
    return defaults
