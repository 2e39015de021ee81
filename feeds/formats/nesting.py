"""Finds the records within a sender's object, by the options `records` and `zip`.

    {"gw": 7, "vat-1": {"ts": [10, 20], "temp": [4.0, 9.5]}}    records: "vat-{n}", zip: [ts, temp]

    {"gw": 7, "n": "1", "ts": 10, "temp": 4.0}
    {"gw": 7, "n": "1", "ts": 20, "temp": 9.5}

It serves every format whose messages are trees of objects and lists.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, groupby, islice, repeat
from typing import Any

from msgspec.structs import replace

from feeds.fields.cells import ABSENT, EACH, Cells, SenderRecord, follow, gather, path_steps
from feeds.formats.base import (
    MAX_RUN,
    MAX_SHARED_FIELDS,
    ORIGIN,
    POSITIONS,
    BadRow,
    Format,
    FormatRequest,
    RecordRun,
    Undecodable,
    excerpt,
    storable,
    typed,
)
from feeds.formats.containers import is_container
from feeds.formats.record_paths import VALUE, Branch, RecordPath, with_value
from models.columns import Column, Rows
from models.config.formats import JsonOptions
from models.faults import ConfigError, Fault
from models.readings import Meta

MAX_REPEATED = 2**27  # Bytes of the outer fields that a feed reads, over all a message's records.
_ITEM_BYTES = 16  # What an item of a list counts for.
_SMALL_MESSAGE = 2**13  # Its records cannot come to MAX_REPEATED, nor its dead letters to much.
_MOST_AT_ONCE = 32  # Records of a message that is read with others,
_ROOM_AT_ONCE = 2**16  # and that number times its size.
_FEW_RECORDS = 10_000  # A message may give more only if it has a byte for each.
_ROOM_IN_LETTER = 2**12  # For the outer fields of a larger one that the feed does not read.

_OBJECT = frozenset({dict})

Encode = Callable[[Any], bytes]
# Records with the same outer fields. Text in place of one says why that item cannot be one.
_Group = tuple[Branch, Iterable[tuple[dict[str, Any] | str, Any]]]


def nested_format(
    request: FormatRequest,
    objects: Callable[[bytes], Iterable[SenderRecord | BadRow]],
    encode: Encode,
) -> Format | None:
    """`objects` parses a message, and `encode` writes one. None if neither option is given."""
    options: JsonOptions = request.options or JsonOptions()
    if not (options.records or options.zip):
        return None
    try:
        nesting = _Nesting(options, list(request.wanted), encode)
    except ValueError as error:
        raise ConfigError(Fault((*request.path, "format"), str(error), "")) from None

    def read(payload: bytes, meta: Meta) -> Iterator[RecordRun | BadRow]:
        found = nesting.records(objects(payload), len(payload))
        for kind, alike in groupby(found, type):
            while kind is dict and (run := list(islice(alike, MAX_RUN))):
                yield run
            yield from alike

    def read_small(payloads: Sequence[bytes], attributes: Column) -> tuple[Rows, Cells]:
        rows, records = list[int](), list[SenderRecord]()
        for row, payload in enumerate(payloads):
            if not 0 < len(payload) <= _SMALL_MESSAGE or is_container(payload):
                continue
            most = min(_MOST_AT_ONCE, _ROOM_AT_ONCE // len(payload))
            try:
                found = [*islice(nesting.records(objects(payload), 0), most + 1)]
            except (Undecodable, ValueError, RecursionError):
                continue
            if len(found) <= most and BadRow not in map(type, found):
                rows += repeat(row, len(found))
                records += found
        return rows, Cells.of(records)

    fields = typed("str", " ".join(nesting.path.names))
    return Format(
        read,
        fields,
        read_small=read_small,
        any_case=True,
        added_fields=dict if fields else None,
        alone=nesting.alone,
        gives_positions=True,
    )


class _Nesting:
    """One feed's `records` and `zip`."""

    def __init__(self, options: JsonOptions, wanted: Sequence[str], encode: Encode) -> None:
        self._encode = encode
        self._zipped = {path: path_steps(path) for path in options.zip or ()}
        if any(EACH in steps or "{" in path for path, steps in self._zipped.items()):
            raise ValueError("`zip` takes the plain paths of lists; walk to them with `records`")
        self._wanted = [path_steps(source) for source in wanted]
        self.path = RecordPath(options.records or "", wanted, list(self._zipped.values()))
        self._positions = [(name, nth) for name, nth in POSITIONS.items() if name in wanted]

    def records(self, objects: Iterable[SenderRecord | BadRow], size: int) -> Iterator[Any]:
        """Each record, and a BadRow for each part that should be one and is not."""
        repeated, is_large, room = 0, size > _SMALL_MESSAGE, max(size, _FEW_RECORDS)
        for outer in objects:
            if isinstance(outer, BadRow):
                yield outer
                continue
            numbers, branch = count(), None
            for branch, items in self._groups(outer):
                around, added = branch.around, {**branch.names, ORIGIN: (branch, is_large)}
                weight = self._weight(branch) if is_large else 0
                for in_list, (own, sent) in enumerate(items, branch.first):
                    positions = next(numbers), in_list
                    if isinstance(own, str):
                        yield BadRow(storable(own), self._encode(sent))
                        continue
                    if (repeated := repeated + weight) > MAX_REPEATED:
                        raise Undecodable(
                            f"its records repeat over {MAX_REPEATED >> 20} MiB of the fields "
                            "around them; send fewer in a message"
                        )
                    if (room := room - 1) < 0:  # Its records share a list that is zipped.
                        raise Undecodable("it makes more readings than it has bytes; send fewer")
                    record = {**around, **own, **added}
                    for name, nth in self._positions:
                        record.setdefault(name, positions[nth])
                    yield record
            if branch is None:
                what = "nothing" if self.path.names else "no list"
                yield BadRow(storable(f"has {what} at {self.path.text!r}"), self._encode(outer))

    def alone(self, record: SenderRecord) -> bytes:
        """A message of just this record. It has the outer fields and its position as its own."""
        branch, is_large = record[ORIGIN]
        flat = {n: value for n, value in record.items() if n != ORIGIN and n not in branch.names}
        if is_large:
            flat = self._pruned(flat, branch.around)
        for steps in self._zipped.values():
            if (value := follow(record, steps)) is not ABSENT:
                flat = with_value(flat, steps, [value])
        return self._encode(with_value({}, branch.trail, [flat]) if branch.trail else flat)

    def _groups(self, outer: SenderRecord) -> Iterator[_Group]:
        for branch, items in self.path.walk(outer):
            if not self._zipped or branch.problem:
                are_objects = not branch.problem and _OBJECT.issuperset(map(type, items))
                own = items if are_objects else map(self._own, items, repeat(branch))
                yield branch, zip(own, items, strict=True)
                continue
            for item in items:
                if isinstance(item, dict):
                    yield self._zip(item, branch)
                else:
                    yield branch, [(_not_an_object(branch), item)]

    def _own(self, item: Any, branch: Branch) -> dict[str, Any] | str:
        if branch.problem:
            return branch.problem
        if isinstance(item, dict):
            return item
        if isinstance(item, list) and self.path.takes_rows:
            return {str(place): value for place, value in enumerate(item[: self.path.row_width])}
        return {VALUE: item} if self.path.takes_values else _not_an_object(branch)

    def _zip(self, item: dict[str, Any], branch: Branch) -> _Group:
        """The object's other fields are then outer ones."""
        whole = branch.around | item
        found = {path: follow(whole, steps) for path, steps in self._zipped.items()}
        lists = {p: it for p, it in found.items() if it is not ABSENT and it is not None}
        if not any(isinstance(each, list) for each in lists.values()):
            lists = {path: [value] for path, value in lists.items()}  # A lone sample.
        sizes = {p: len(it) if isinstance(it, list) else "no list" for p, it in lists.items()}
        if len(set(sizes.values())) != 1:
            told = ", ".join(f"{path}: {size}" for path, size in sizes.items())
            problem = f"the lists to zip differ in length ({told})"
            return branch, [(problem if lists else f"has no list at {next(iter(found))!r}", item)]
        paths = [self._zipped[path] for path in lists]
        around = self.path.outer_fields(whole)
        for steps in paths:
            around = with_value(around, steps, None)
        # What holds a list goes by the name that the feed has for it, whatever its case.
        holders = {steps[0]: around[steps[0]] for steps in paths}

        def own(values: tuple[Any, ...]) -> tuple[dict[str, Any], None]:
            record = holders
            for steps, value in zip(paths, values, strict=True):
                record = with_value(record, steps, value)
            return record, None

        rows = zip(*lists.values(), strict=True)
        return replace(branch, around=around, first=0), map(own, rows)

    def _weight(self, branch: Branch) -> int:
        """About how many bytes of its outer fields are read again for each of its records."""
        around, weight = branch.around, sum(map(len, branch.names.values()))
        for steps in (each for each in self._wanted if follow(around, each[:1]) is not ABSENT):
            # An object that lacks a name is searched for that name in another case.
            for at in range(1, len(steps)):
                if isinstance(inner := follow(around, steps[:at]), dict) and steps[at] not in inner:
                    weight += _ITEM_BYTES * max(len(inner) - MAX_SHARED_FIELDS, 0)
            if (value := gather(around, steps)) is not ABSENT:
                texts = (each for each in value if isinstance(each, str | bytes))
                weight += sum(map(len, texts)) + _ITEM_BYTES * (len(value) - 1)
        return weight

    def _pruned(self, flat: dict[str, Any], around: SenderRecord) -> dict[str, Any]:
        """Without the large outer fields that the feed does not read."""
        kept, room = {}, _ROOM_IN_LETTER
        for name, value in flat.items():
            size = _size(value, room) if around.get(name, ABSENT) is value else 0
            if size <= room:
                kept[name], room = value, room - size
        for steps in self._wanted:
            plain = steps[: steps.index(EACH)] if EACH in steps else steps
            if (value := follow(flat, plain)) is not follow(kept, plain):
                kept = with_value(kept, plain, value)
        return kept


def _not_an_object(branch: Branch) -> str:
    where = excerpt(".".join(branch.trail))
    return f"an item of {where} is not an object; a field `{VALUE}` would take a bare one"


def _size(value: Any, most: int) -> int:
    """About how many bytes it takes. The count stops once it is past `most`."""
    size, waiting = 0, [value]
    while waiting and size <= most:
        value = waiting.pop()
        size += len(value) if isinstance(value, str | bytes | list | dict) else 8
        if isinstance(value, list | dict) and size <= most:
            waiting += [*value, *value.values()] if isinstance(value, dict) else value
    return size
