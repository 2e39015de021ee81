"""How entries lie in the spool: many to a row, each under a checksum of its own.

SQLite does not notice a changed byte in a value. With these checksums we do, and it costs one
entry and not its row.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple, TypeVar
from zlib import crc32

from msgspec import Struct, msgpack

from models.raw import MESSAGE, Entry, Heartbeat, Message, MessagePart
from models.versioned import Codec

T = TypeVar("T")

PART_BYTES = 256 * 2**10

_encode = msgpack.Encoder().encode
_decode_entry = msgpack.Decoder(Entry).decode
_decode_body = msgpack.Decoder(list[memoryview]).decode


class Damaged(Exception):
    """The spool does not hold what was written to it."""


class RowHeader(Struct, array_like=True, gc=False):
    """What one row of the spool holds, so that it can be counted without being decoded."""

    epoch: int
    sequence: int  # Of the row's first entry.
    entries: int
    messages: dict[str, int]  # By source. A message in parts is counted with its last.
    continues: bool = False  # It is a part, and of no use without the row before.
    has_events: bool = False  # In a heartbeat. They must outlive its eviction.

    @property
    def end(self) -> int:
        return self.sequence + self.entries


class SpoolRow(NamedTuple):
    """One row of the spool: a header, and the encoded entries."""

    head: RowHeader
    body: bytes


HEAD: Codec[RowHeader] = Codec("spool row", RowHeader)


def seal(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(4)


def unseal(sealed: Any) -> bytes:
    if not isinstance(sealed, bytes) or not _is_intact(sealed):
        raise Damaged("a record fails its checksum")
    return sealed[:-4]


def read_sealed(codec: Codec[T], sealed: Any) -> T:
    return codec.decode(unseal(sealed))


def pack(entries: Iterable[Entry], epoch: int, sequence: int, row_bytes: int) -> Iterator[SpoolRow]:
    """Number the entries from `sequence`, and cut each large message into parts."""
    sealed: list[bytes] = []
    messages: dict[str, int] = {}
    size, has_events = 0, False

    def gathered() -> SpoolRow:
        head = RowHeader(epoch, sequence, len(sealed), messages, has_events=has_events)
        return SpoolRow(head, _encode(sealed))

    for entry in entries:
        large = (
            type(entry) is Message
            and len(entry.payload)
            + (sum(map(len, chain(*entry.attributes.items()))) if entry.attributes else 0)
            > PART_BYTES
        )
        if sealed and (large or size >= row_bytes):
            yield gathered()
            sequence += len(sealed)
            sealed, messages, size, has_events = [], {}, 0, False
        if type(entry) is Message:
            if large:
                for row in _parts(entry, epoch, sequence):
                    yield row
                    sequence += 1
                continue
            messages[entry.source] = messages.get(entry.source, 0) + 1
        elif type(entry) is Heartbeat and entry.events:
            has_events = True
        sealed.append(data := seal(_encode(entry)))
        size += len(data)
    if sealed:
        yield gathered()


def unpack(row: SpoolRow) -> list[Entry | None]:
    """The row's entries, with None for each that is damaged."""
    try:
        sealed = _decode_body(row.body)
    except (ValueError, TypeError):
        sealed = []
    if len(sealed) != row.head.entries:
        return [None] * row.head.entries
    return [_decode_entry(each[:-4]) if _is_intact(each) else None for each in sealed]


def _is_intact(sealed: bytes | memoryview) -> bool:
    return len(sealed) > 4 and crc32(sealed[:-4]).to_bytes(4) == sealed[-4:]


def _parts(message: Message, epoch: int, sequence: int) -> Iterator[SpoolRow]:
    whole = MESSAGE.encode(message)
    starts = range(0, len(whole), PART_BYTES)
    for index, start in enumerate(starts):
        part = MessagePart(index, len(starts), whole[start : start + PART_BYTES])
        counted = {message.source: 1} if start == starts[-1] else {}
        head = RowHeader(epoch, sequence + index, 1, counted, continues=index > 0)
        yield SpoolRow(head, _encode([seal(_encode(part))]))
