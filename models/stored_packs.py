"""How a pack is stored, in format versions 1 and 2: MessagePack within Zstandard.

Version 1 is a list of items. Version 2 is the blocks and the notices. A column is a list, a list of
the one value that every row has, or the `values` and `codes` of a dictionary. It is decoded when it
is first read, so a reader pays for the fields that it names.
"""

from collections.abc import Collection, Sequence
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from models.blocks import ENVELOPE, Block
from models.columns import Coded, Column, Columns, Constant, LazyColumns
from models.packs import Pack
from models.readings import Beat, Expect, Item, Retire
from models.versioned import CompressedCodec, UnreadableRecord

T = TypeVar("T")

PACK_VERSION = 2


class _Coded(Struct, Generic[T], gc=False):
    """A `Coded` column, whose values must be of one type."""

    values: list[T]
    codes: bytes | list[int]


class _Block(Struct, array_like=True, gc=False):
    """A stored block. What is left out of `meta` has its default."""

    feed: str
    size: int
    places: list[int] | None  # None where the pack holds nothing else.
    keys: list[str] | _Coded[str]
    times: list[int] | _Coded[int]
    data: dict[str, Raw]
    meta: dict[str, Raw]
    flags: list[tuple[str, ...]] | _Coded[tuple[str, ...]]
    stamps: list[int | None] | _Coded[int | None]
    group: str | None
    devices: list[str | None] | _Coded[str | None]


_Version2 = tuple[list[_Block], list[tuple[int, Beat | Retire | Expect]]]
_decode_column = msgspec.msgpack.Decoder(list[Any] | _Coded[Any]).decode


class PackCodec:
    """Encodes and decodes the records of NAME.readings."""

    def __init__(self) -> None:
        name = "readings record"
        self._first: CompressedCodec[list[Item]] = CompressedCodec(name, list[Item])
        self._second: CompressedCodec[_Version2] = CompressedCodec(name, _Version2, 2, list)

    def encode(self, pack: Pack, version: int = PACK_VERSION) -> bytes:
        """A pack of notices alone is always of version 1, which every release can read."""
        if version == 1 or not pack.blocks:
            return self._first.encode(list(pack))
        is_alone = len(pack.blocks) == 1 and not pack.notices
        return self._second.encode(([_stored(b, is_alone) for b in pack.blocks], pack.notices))

    def decode(self, stored: bytes) -> Pack:
        """Raises UnreadableRecord, or NewerFormat."""
        if stored[:1] == b"\1":
            return Pack.of(self._first.decode(stored))
        blocks, notices = self._second.decode(stored)
        return Pack(list(map(_loaded, blocks)), notices)

    def spells(self, stored: bytes, text: str) -> bool:
        """False if nothing in the pack is this text, which is quicker to tell than to decode it."""
        codec = self._first if stored[:1] == b"\1" else self._second
        return msgspec.msgpack.encode(text) in codec.body(stored)


PACK = PackCodec()


def _stored(block: Block, is_alone: bool) -> _Block:
    meta = {
        name: _written(column)
        for name, column in block.meta.items()
        if not isinstance(column, Constant) or column.value != ENVELOPE[name]
    }
    return _Block(
        block.feed,
        len(block),
        None if is_alone else _written(block.places),
        _written(block.keys),
        _written(block.times),
        {name: _written(column) for name, column in block.data.items()},
        meta,
        _written(block.flags),
        _written(block.stamps),
        block.group,
        _written(block.devices),
    )


def _written(column: Column) -> Any:
    return [column.value] if isinstance(column, Constant) else column


def _loaded(stored: _Block) -> Block:
    size = stored.size

    def column(read: Sequence[Any] | _Coded[Any]) -> Column:
        if isinstance(read, _Coded):
            found: Column = Coded(read.values, read.codes)
        else:
            found = Constant(read[0], size) if len(read) == 1 else read
        if len(found) != size or size < 1:
            raise UnreadableRecord("damaged readings record: its columns differ in length")
        return found

    def lazy(raw: dict[str, Raw], names: Collection[str]) -> Columns:
        return LazyColumns(
            names,
            lambda name: column(_decode_column(raw[name]) if name in raw else [ENVELOPE[name]]),
        )

    return Block(
        stored.feed,
        stored.places or range(size),
        column(stored.keys),
        column(stored.times),
        lazy(stored.data, stored.data),
        lazy(stored.meta, ENVELOPE),
        column(stored.flags),
        column(stored.stamps),
        stored.group,
        column(stored.devices),
    )
