"""How a pack is stored, in format versions 1 and 2: MessagePack within Zstandard.

Version 1 is a list of items. Version 2 is the columns, the blocks and the notices. A block has the
numbers of its columns, so one that serves twice, as a stamp does, is stored once. A column is a
list, a list of the one value that every row has, a dictionary or a range. It is decoded when it is
first read, so a reader pays for the fields that it names.
"""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct

from models.blocks import ENVELOPE, Block
from models.columns import Coded, Column, Constant, LazyColumns, bounds, mapped, values_of
from models.packs import Pack
from models.readings import Beat, Expect, Item, Reading, Retire
from models.versioned import CompressedCodec, UnreadableRecord

PACK_VERSION = 2


class _Short(Struct, omit_defaults=True, gc=False):
    """A `Coded` column, or with no `values` the numbers from `start` by `step`."""

    values: list[Any] = []
    codes: bytes | list[int] = b""
    start: int = 0
    step: int = 1


class _Block(Struct, array_like=True, gc=False):
    """A stored block, with the number of each column. What `meta` lacks has its default."""

    feed: str
    size: int
    group: str | None
    parts: tuple[int, int, int, int, int, int]  # Places, keys, times, flags, stamps and devices.
    data: dict[str, int]
    meta: dict[str, int]


_Version2 = tuple[list[Raw], list[_Block], list[tuple[int, Beat | Retire | Expect]]]
_decode_column = msgspec.msgpack.Decoder(list[Any] | _Short).decode


class PackCodec:
    """Encodes and decodes the records of NAME.readings."""

    def __init__(self) -> None:
        name = "readings record"
        self._first: CompressedCodec[list[Item]] = CompressedCodec(name, list[Item])
        self._second: CompressedCodec[Any] = CompressedCodec(name, _Version2, version=2)

    def encode(self, pack: Pack, version: int = PACK_VERSION) -> bytes:
        """A pack of notices alone is always of version 1, which every release can read."""
        if version == 1 or not pack.blocks:
            return self._first.encode(list(pack))
        columns = _Columns()
        is_alone = len(pack.blocks) == 1 and not pack.notices
        blocks = [_stored(block, columns, is_alone) for block in pack.blocks]
        return self._second.encode((columns.written, blocks, pack.notices))

    def decode(self, stored: bytes) -> Pack:
        """Raises UnreadableRecord, or NewerFormat. A forged column raises only when it is read."""
        if stored[:1] == b"\1":
            return Pack.of(self._first.decode(stored))
        columns, blocks, notices = self._second.decode(stored)
        return Pack([_loaded(block, columns) for block in blocks], notices)

    def outline(self, stored: bytes) -> tuple[set[str], tuple[int, int], list[Any]]:
        """Its keys, their earliest and latest time, and its notices, with no block made."""
        keys, times = set[str](), list[int]()
        if stored[:1] == b"\1":
            items = self._first.decode(stored)
            readings = [item for item in items if isinstance(item, Reading)]
            keys, times = {it.key for it in readings}, [it.time for it in readings]
            notices = [item for item in items if not isinstance(item, Reading)]
        else:
            columns, blocks, placed = self._second.decode(stored)
            notices = [notice for _, notice in placed]
            for block in blocks:
                keys.update(values_of(_column(columns, block.parts[1], block.size)))
                times += bounds(_column(columns, block.parts[2], block.size))
        return keys, (min(times, default=0), max(times, default=0)), notices


PACK = PackCodec()


class _Columns:
    """The columns of a pack that is being written."""

    def __init__(self) -> None:
        self.written: list[Any] = []
        self._numbers: dict[int, int] = {}

    def number(self, column: Column) -> int:
        if isinstance(column, Constant):
            self.written.append([column.value])
        elif isinstance(column, range):
            self.written.append(_Short(start=column.start, step=column.step))
        elif id(column) in self._numbers:
            return self._numbers[id(column)]
        else:
            self._numbers[id(column)] = len(self.written)
            self.written.append(column)
        return len(self.written) - 1


def _stored(block: Block, columns: _Columns, is_alone: bool) -> _Block:
    number, places = columns.number, range(len(block)) if is_alone else block.places
    parts: Any = places, block.keys, block.times, block.flags, block.stamps, block.devices
    return _Block(
        block.feed,
        len(block),
        block.group,
        tuple(map(number, parts)),  # type: ignore[arg-type]
        {name: number(column) for name, column in block.data.items()},
        {
            name: number(column)
            for name, column in block.meta.items()
            if not isinstance(column, Constant) or column.value != ENVELOPE[name]
        },
    )


def _loaded(stored: _Block, columns: list[Raw]) -> Block:
    size, data, meta = stored.size, stored.data, stored.meta
    made: dict[int, Any] = {}

    def column(number: int) -> Any:
        if number not in made:
            made[number] = _column(columns, number, size)
        return made[number]

    def part_of_envelope(name: str) -> Column:
        return column(meta[name]) if name in meta else Constant(ENVELOPE[name], size)

    places, keys, times, flags, stamps, devices = map(column, stored.parts)
    return Block(
        stored.feed,
        list(places) if isinstance(places, Constant) else places,
        keys,
        times,
        LazyColumns(data, lambda name: column(data[name])),
        LazyColumns(ENVELOPE, part_of_envelope),
        mapped(tuple, flags),
        stamps,
        stored.group,
        devices,
    )


def _column(columns: list[Raw], number: int, size: int) -> Column:
    found: Column = ()
    with suppress(ValueError, LookupError):
        read = _decode_column(columns[number])
        if isinstance(read, list):
            found = Constant(read[0], size) if len(read) == 1 and size > 0 else read
        elif read.values:
            found = Coded(read.values, read.codes)
        else:
            found = range(read.start, read.start + size * read.step, read.step)
    if not found or len(found) != size:
        raise UnreadableRecord("damaged readings record: a column does not fit its block")
    return found
