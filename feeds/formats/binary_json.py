"""What `cbor` and `msgpack` share: once parsed, their messages are read as JSON's are."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from feeds.fields.cells import SenderRecord
from feeds.formats.base import BadRow, Format, FormatRequest, Undecodable, storable
from feeds.formats.float32 import narrowed
from feeds.formats.nesting import nested_format
from feeds.formats.single import read_singles

MAX_BYTES = 2 * 2**20  # Of one item. Each byte can be a value, and cost seventy of memory.
MAX_DEPTH = 200
CUT_SHORT = "it is cut short"

_PLAIN = frozenset({int, float, str, bytes, bool, type(None)})
_TEXT = frozenset({str})
_PADDING = b"\0\r\n"


@dataclass(frozen=True, slots=True)
class BinaryJson:
    """One binary encoding of maps and arrays."""

    name: str
    # Gives the item at that place in a message, and its end. Raises ValueError or RecursionError.
    parse: Callable[[bytes, int], tuple[Any, int]]
    write: Callable[[Any], bytes]
    # Gives what stands for a value of one of the library's own types.
    plain: Callable[[Any], Any]
    float32: int  # The byte that comes before such a number.

    def format(self, request: FormatRequest) -> Format:
        return nested_format(request, self._maps, self.write) or Format(
            lambda payload, meta: self._maps(payload),
            read_each=lambda wanted: read_singles(self._only_map),
            any_case=True,
            alone=self.write,
        )

    def items(self, payload: bytes) -> Iterator[tuple[Any, bytes] | BadRow]:
        """Each map or array of a sequence, with its bytes. Nothing can be found after damage."""
        if not payload:
            raise Undecodable("the message is empty")
        start, last = 0, max(len(payload.rstrip(_PADDING)), 1)
        parsed = self._parsed(payload)
        while start < last:
            try:
                item, end = next(parsed)
                if not isinstance(item := self._as_json(item), dict | list):
                    raise ValueError("it is neither a map nor an array")
            except RecursionError:
                yield BadRow(f"the {self.name} is nested over {MAX_DEPTH} deep", payload[start:])
                return
            except ValueError as error:
                is_json = payload[start] in b"{["
                cause = "it looks like JSON; use `format: json`" if is_json else f"{error!s:.200}"
                where = f" from byte {start:,} on" if start else ""
                yield BadRow(storable(f"not valid {self.name}{where}: {cause}"), payload[start:])
                return
            yield narrowed(item, sent := payload[start:end], self.float32), sent
            start = end

    def _parsed(self, payload: bytes) -> Iterator[tuple[Any, int]]:
        """Each item and its end. The library sees a window, which moves on when it cuts an item."""
        base, start, window = 0, 0, payload[:MAX_BYTES]
        while True:
            try:
                item, end = self.parse(window, start - base)
            except ValueError as error:
                if str(error) != CUT_SHORT or base + len(window) == len(payload):
                    raise
                if base == start:
                    problem = f"one map or array is at most {MAX_BYTES >> 20} MiB"
                    raise ValueError(f"{problem}; send its records one after another") from None
                base, window = start, payload[start : start + MAX_BYTES]
            else:
                yield item, (start := base + end)

    def _maps(self, payload: bytes) -> Iterator[SenderRecord | BadRow]:
        for found in self.items(payload):
            if isinstance(found, BadRow):
                yield found
                continue
            for number, record in enumerate(found[0] if type(found[0]) is list else found[:1], 1):
                if isinstance(record, dict):
                    yield record
                else:
                    yield BadRow(f"item {number} of the array is not a map", self.write(record))

    def _only_map(self, payload: bytes) -> SenderRecord | None:
        item, end = self.parse(payload, 0) if len(payload) <= MAX_BYTES else (None, 0)
        if type(item) is not dict or end < len(payload):
            return None
        record: SenderRecord = narrowed(self._as_json(item), payload, self.float32)
        return record

    def _as_json(self, value: Any, depth: int = 0) -> Any:
        """With text for every key, so that `from: "3"` finds the key 3. It changes the value."""
        if depth > MAX_DEPTH:
            raise RecursionError
        if type(value) is dict:
            if not _TEXT.issuperset(map(type, value)):
                count, value = len(value), {_key(key): item for key, item in value.items()}
                if len(value) < count:
                    raise ValueError("two keys of a map are the same as text")
            if not _PLAIN.issuperset(map(type, value.values())):
                for key, item in value.items():
                    value[key] = self._as_json(item, depth + 1)
        elif type(value) is list:
            if not _PLAIN.issuperset(map(type, value)):
                for at, item in enumerate(value):
                    value[at] = self._as_json(item, depth + 1)
        elif type(value) not in _PLAIN and (plain := self.plain(value)) is not value:
            return self._as_json(plain, depth + 1)
        return value


def _key(key: Any) -> str:
    return key.decode(errors="backslashreplace") if isinstance(key, bytes) else str(key)
