"""NiFi's FlowFile Stream v3: files with attributes, back to back."""

import io
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import starmap
from typing import IO

from feeds.formats.base import Undecodable
from models.columns import Column, mapped, values_of

MAGIC = b"NiFiFF3"
MEDIA_TYPE = "application/flowfile-v3"
MAX_ATTRIBUTES = 10_000
_LONG = 0xFFFF  # In place of a length of two bytes: one of four follows.


def pack(attributes: Mapping[str, str], content: bytes) -> bytes:
    """One FlowFile. Join several to make a package."""
    return _framed(content, *starmap(_attribute, attributes.items()))


def pack_each(own: Column, more: Sequence[tuple[str, Column]], contents: Column) -> Iterator[bytes]:
    """A FlowFile for each row, with its `own` attributes, updated by the texts in `more`.

    In both, None stands for no attribute.
    """
    names, columns = zip(*more, strict=True)
    taken = {name for attributes in values_of(own) for name in attributes or ()}
    if len(taken.union(names)) < len(taken) + len(names):  # One may replace another.
        rows = (zip(names, row, strict=True) for row in zip(*columns, strict=True))
        merged = (
            dict(first or {}) | {name: text for name, text in row if text is not None}
            for first, row in zip(own, rows, strict=True)
        )
        return map(pack, merged, contents)
    firsts = mapped(lambda attributes: [*starmap(_attribute, (attributes or {}).items())], own)
    others = zip(*(mapped(partial(_attribute, name), texts) for name, texts in more), strict=True)
    rows_ = zip(contents, firsts, others, strict=True)
    return (_framed(content, *first, *rest) for content, first, rest in rows_)


def _framed(content: bytes, *attributes: bytes) -> bytes:
    if not (count := len(attributes) - attributes.count(b"")):
        raise ValueError("NiFi refuses a FlowFile with no attributes")
    return b"".join((MAGIC, _length(count), *attributes, len(content).to_bytes(8), content))


def _attribute(name: str, text: str | None) -> bytes:
    if text is None:
        return b""
    key, value = name.encode(), text.encode()
    return b"".join((_length(len(key)), key, _length(len(value)), value))


def _length(length: int) -> bytes:
    return length.to_bytes(2) if length < _LONG else _LONG.to_bytes(2) + length.to_bytes(4)


def unpack(package: bytes) -> Iterator[tuple[dict[str, str], bytes]]:
    """Each file's attributes and content. Raises Undecodable where the damage starts."""
    return read(io.BytesIO(package), len(package))


def read(stream: IO[bytes], largest: int) -> Iterator[tuple[dict[str, str], bytes]]:
    """As `unpack`, a file at a time. A length over `largest` is taken for damage."""
    while (attributes := read_attributes(stream, largest)) is not None:
        yield attributes, _take(stream, int.from_bytes(_take(stream, 8, largest)), largest)


def read_attributes(stream: IO[bytes], largest: int) -> dict[str, str] | None:
    """Those of the file that starts here, or None at the end."""
    start, magic = stream.tell(), stream.read(len(MAGIC))
    # A newline after the last file is an editor's or a shell's doing.
    if len(magic) <= 2 and not magic.strip():
        return None
    if magic != MAGIC:
        raise Undecodable(f"no FlowFile v3 starts at byte {start} of the package")

    def length() -> int:
        short = int.from_bytes(_take(stream, 2, largest))
        return int.from_bytes(_take(stream, 4, largest)) if short == _LONG else short

    def text() -> str:
        return _take(stream, length(), largest + start - stream.tell()).decode(errors="replace")

    if (count := length()) > MAX_ATTRIBUTES:
        raise Undecodable(f"a FlowFile has over {MAX_ATTRIBUTES:,} attributes")
    return {text(): text() for _ in range(count)}


def _take(stream: IO[bytes], size: int, largest: int) -> bytes:
    taken = stream.read(max(0, min(size, largest)))
    if len(taken) < size:
        raise Undecodable(f"the FlowFile package is cut short at byte {stream.tell()}")
    return taken
