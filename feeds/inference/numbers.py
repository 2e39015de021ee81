"""Numbers, lists of them and categories, as a model's input tensors."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from feeds.inference.faults import UNASKED, NoAnswer, Unfit
from feeds.inference.graph import Array, Graph, InputTensor
from feeds.inference.tensors import Slot
from models.faults import suggest
from models.shapes import Type

_NUMERIC = ("int", "float", "bool", "any")


class InputExpression(NamedTuple):
    """One expression of a step's `input`."""

    text: str
    type: Type
    column: int  # Its place among them all.


class Numbers:
    """The encoder of every `input` but a picture."""

    runs_alone = False

    def __init__(
        self,
        graph: Graph,
        given: Sequence[InputExpression] | Mapping[str, Sequence[InputExpression]],
    ):
        """Raises Unfit."""
        named = given if isinstance(given, Mapping) else _shared_out(graph.inputs, given)
        check_names(graph, named)
        self.slots = [_slot(each, named[each.name]) for each in graph.inputs]
        self._given = [named[each.name] for each in graph.inputs]
        self._takes_missing = graph.takes_missing

    def encode(self, columns: Sequence[Sequence[Any]]) -> tuple[list[Array], dict[int, NoAnswer]]:
        size, arrays, refused = len(columns[0]), [], dict[int, NoAnswer]()
        lacks_any, lacks_all = np.zeros(size, bool), np.ones(size, bool)
        for slot, given in zip(self.slots, self._given, strict=True):
            own = [columns[each.column] for each in given]
            if slot.dtype.kind == "O":
                table, missing = _texts(own)
            else:
                numbers = _numbers(own, given, prod(slot.shape), refused)
                missing = np.isnan(numbers)
                table = _converted(numbers, missing, slot.dtype, refused)
            if not (self._takes_missing and slot.dtype.kind == "f"):
                lacks_any |= missing.any(axis=1)
            lacks_all &= missing.all(axis=1)
            arrays.append(table.reshape(size, *slot.shape))
        unasked = dict.fromkeys(np.flatnonzero(lacks_any | lacks_all).tolist(), UNASKED)
        return arrays, unasked | refused


def check_names(graph: Graph, named: Mapping[str, object]) -> None:
    names = [each.name for each in graph.inputs]
    if unknown := [name for name in named if name not in names]:
        raise Unfit("input", f"the model has no input {unknown[0]!r}", suggest(unknown[0], names))
    if absent := [name for name in names if name not in named]:
        raise Unfit("input", f"the model also needs its input {absent[0]!r}", "add it")


def _shared_out(
    inputs: list[InputTensor], given: Sequence[InputExpression]
) -> dict[str, Sequence[InputExpression]]:
    """Where each column is an input, names decide. They are in order only if none is shared."""
    names, by_text = [each.name for each in inputs], {each.text: each for each in given}
    if len(inputs) == 1:
        return {names[0]: given}
    if len(given) == len(inputs):
        if by_text.keys() == set(names):
            return {name: [by_text[name]] for name in names}
        pairs = list(zip(names, given, strict=True))
        if all(each.text == name or each.text not in names for name, each in pairs):
            return {name: [each] for name, each in pairs}
    problem = f"the model has the inputs {', '.join(names)}, and it is unclear which gets what"
    raise Unfit("input", problem, f"name them, as in {{{names[0]}: {given[0].text}, ...}}")


def _slot(tensor: InputTensor, given: Sequence[InputExpression]) -> Slot:
    is_text = tensor.dtype.kind == "O"
    for each in given:
        if each.type not in (("str", "int", "any") if is_text else _NUMERIC):
            problem = f"{each.text!r} is not {'text' if is_text else 'a number'}"
            remedy = f"the model's input {tensor} needs that; a picture must be the only `input`"
            raise Unfit("input", problem, remedy)
    has_lists = not is_text and any(each.type == "any" for each in given)
    dims, batch = tensor.dims[1:], tensor.dims[0] if tensor.dims else 0
    # [3] is one reading's three numbers, unless it is given just one.
    is_one_row = len(tensor.dims) == 1 and (len(given) > 1 or (has_lists and batch))
    if is_one_row:
        dims, batch = tensor.dims, 0
    known = prod(size for size in dims if size)
    if None in dims and (has_lists or dims.count(None) > 1):
        problem = f"the model's input {tensor} does not say how many numbers it takes"
        raise Unfit("model", problem, "export it with a fixed size for all but the batch")
    shape = tuple(size or max(len(given) // known, 1) for size in dims)
    if len(given) > prod(shape) or (len(given) < prod(shape) and not has_lists):
        problem = f"the model's input {tensor} takes {prod(shape)} values, not {len(given)}"
        raise Unfit("input", problem, "list those that it was trained on, in the same order")
    return Slot(tensor.name, tensor.dtype, shape, batch)


def _texts(columns: Sequence[Sequence[Any]]) -> tuple[Array, Array]:
    table = np.array([[str(each) for each in column] for column in columns], object)
    return table.T, np.array([[each is None for each in column] for column in columns]).T


def _numbers(
    columns: Sequence[Sequence[Any]],
    given: Sequence[InputExpression],
    width: int,
    bad: dict[int, NoAnswer],
) -> Array:
    """A row for each reading, with NaN for what is missing."""
    if all(each.type != "any" for each in given):
        return np.array(columns, np.float64).T
    table = np.full((len(columns[0]), width), np.nan)
    for row, values in enumerate(zip(*columns, strict=True)):
        try:
            numbers = np.concatenate(list(_flattened(values, given)))
        except ValueError as error:
            bad[row] = NoAnswer("unreadable", str(error))
            continue
        if len(numbers) == width:
            table[row] = numbers
        elif None not in values:  # A list that is absent is missing, and not too short.
            bad[row] = NoAnswer("unreadable", f"it has {len(numbers)} numbers, and not {width}")
    return table


def _flattened(values: Sequence[Any], given: Sequence[InputExpression]) -> Iterator[Array]:
    for value, each in zip(values, given, strict=True):
        try:
            yield np.array(value, np.float64).ravel()
        except (TypeError, ValueError, OverflowError):
            hint = ", and a picture needs a field of the type `bytes`" * isinstance(value, str)
            raise ValueError(f"`{each.text}` is not a number or a list of them{hint}") from None


def _converted(
    numbers: Array, missing: Array, dtype: np.dtype[Any], bad: dict[int, NoAnswer]
) -> Array:
    with np.errstate(all="ignore"):
        table = numbers.astype(dtype)
    fits = np.isfinite(table) if dtype.kind == "f" else table == numbers
    for row in np.flatnonzero(~(fits | missing).all(axis=1)).tolist():
        bad[row] = NoAnswer("unreadable", f"it has a number that does not fit the model's {dtype}")
    return table
