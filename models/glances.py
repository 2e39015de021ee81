"""Readings of which only a few fields are decoded.

Building and freeing a reading's dict costs more than the rules spend on it, and most readings
change nothing that takes more than a field or two.
"""

from typing import Any

import msgspec

from models.readings import PACK, READING, Beat, Expect, Item, Reading, Retire
from models.versioned import UnreadableRecord

split_pack = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
decode_item = msgspec.msgpack.Decoder(Item).decode
_decode_whole = msgspec.msgpack.Decoder(Reading).decode


class _Line(msgspec.Struct, array_like=True, gc=False):
    """The start of a Meta."""

    edge: str
    source: str
    received: int
    ingested: int
    listened: int = 0


class Glance(Reading, gc=False):
    """Its `data` is compact, and has only the fields that were asked for."""

    data: Any
    meta: _Line  # type: ignore[assignment]
    packed: msgspec.Raw = msgspec.Raw()  # Keeps its whole pack in memory.

    @property
    def has_true_time(self) -> bool:
        return not self.flags or self.whole().has_true_time

    def whole(self) -> Reading:
        return _decode_whole(self.packed)


def stored_alone(reading: Reading) -> bytes:
    """As READING writes it."""
    whole: Any = reading.packed if isinstance(reading, Glance) else reading
    return READING.encode(whole)


class Glances:
    def __init__(self, data: Any) -> None:
        """`data` is the compact type of the fields that are wanted."""
        self.type: Any = msgspec.defstruct("Narrow", [("data", data)], bases=(Glance,), gc=False)
        item: Any = self.type | Beat | Retire | Expect
        self._decode = msgspec.msgpack.Decoder(list[item]).decode

    def unpack(self, stored: bytes) -> list[Item]:
        body, glance = PACK.body(stored), self.type
        try:
            items: list[Any] = self._decode(body)
        except (ValueError, RecursionError) as error:
            raise UnreadableRecord(f"damaged readings record: {error}") from None
        for item, packed in zip(items, split_pack(body), strict=True):
            if type(item) is glance:
                item.packed = packed
        return items
