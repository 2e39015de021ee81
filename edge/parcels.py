"""A shipment on its way through relays, which leave its bytes as the edge wrote them. Pure."""

from typing import Any

from msgspec import Raw, Struct, msgpack

from models.raw import SHIPMENT, Hop, Shipment
from models.versioned import Codec

_FIELDS: Codec[list[Any]] = Codec("shipment", list[Raw])
_SENT, _VIA = map(Shipment.__struct_fields__.index, ("sent", "via"))
_DEFAULTS = _FIELDS.decode(SHIPMENT.encode(Shipment("", 0, 0, [], 0, True, {}, {})))


class Parcel(Struct, array_like=True, gc=False):
    """One encoded shipment, with the relays that it has come through."""

    edge: str
    shipment: bytes
    via: list[Hop] = []

    def record(self) -> bytes:
        """For NAME.raw. Fields that only a later release knows are kept."""
        if not self.via:
            return self.shipment
        fields = _FIELDS.decode(self.shipment)
        fields += _DEFAULTS[len(fields) :]
        fields[_SENT] = msgpack.decode(fields[_SENT]) + sum(hop.held for hop in self.via)
        fields[_VIA] = self.via
        return _FIELDS.encode(fields)
