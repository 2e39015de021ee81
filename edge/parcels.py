"""A shipment on its way through relays, which leave its bytes as the edge wrote them. Pure."""

from typing import Any

import msgspec
from msgspec import Raw, Struct, msgpack

from models.raw import Hop, Shipment
from models.versioned import Codec

_FIELDS: Codec[list[Any]] = Codec("shipment", list[Raw])
_SENT, _VIA = map(Shipment.__struct_fields__.index, ("sent", "via"))
_LABEL: Codec[Shipment] = Codec(
    "shipment",
    msgspec.defstruct(
        "Label",
        [
            (it.name, Raw if it.name == "entries" else it.type)
            for it in msgspec.structs.fields(Shipment)
        ],
        array_like=True,
    ),
)


class Parcel(Struct, array_like=True, gc=False):
    """One encoded shipment, with the relays that it has come through."""

    edge: str
    shipment: bytes
    via: list[Hop] = []

    def label(self) -> Shipment:
        """The shipment with its entries left undecoded. Raises what a Codec does."""
        return _LABEL.decode(self.shipment)

    def record(self) -> bytes:
        """For NAME.raw. Fields that only a later release knows are kept."""
        if not self.via:
            return self.shipment
        fields = _FIELDS.decode(self.shipment)
        fields[_SENT] = msgpack.decode(fields[_SENT]) + sum(hop.held for hop in self.via)
        fields[_VIA] = self.via
        return _FIELDS.encode(fields)
