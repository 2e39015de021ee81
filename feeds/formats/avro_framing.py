"""The headers that Confluent's and Hortonworks' registries put before an Avro body."""

import struct
from typing import NamedTuple

from feeds.formats.base import Undecodable

CONFLUENT = 0
HORTONWORKS_JSON = 4  # Its body is Avro's JSON encoding.

# By the first byte. Hortonworks' 1 is a schema's id and its version; the rest are one id.
_LAYOUTS = {0: ">BI", 1: ">Bqi", 2: ">Bq", 3: ">Bi", 4: ">Bi"}


class Frame(NamedTuple):
    """An Avro message split into its registry header and its body."""

    protocol: int
    ids: tuple[int, ...]
    body: bytes

    @property
    def id(self) -> str:
        """As `schemas` has it."""
        return ".".join(map(str, self.ids))

    @property
    def label(self) -> str:
        """The two registries number their schemas apart."""
        return f"id {self.id}" if self.protocol == CONFLUENT else f"Hortonworks id {self.id}"


def write_header(protocol: int, *ids: int) -> bytes:
    """write_header(1, schema_id, version) is what NiFi writes. Raises ValueError."""
    try:
        return struct.pack(_LAYOUTS[protocol], protocol, *ids)
    except (KeyError, struct.error):
        raise ValueError(f"protocol {protocol} has no header for the ids {ids}") from None


def read_frame(message: bytes) -> Frame:
    if not message or message[0] not in _LAYOUTS:
        raise Undecodable(
            "not Avro: it has no container, Confluent or Hortonworks header; "
            "for bare records, set `framed: false`"
        )
    layout = struct.Struct(_LAYOUTS[message[0]])
    if len(message) < layout.size:
        raise Undecodable("the Avro header is cut short")
    protocol, *ids = layout.unpack_from(message)
    return Frame(protocol, tuple(ids), message[layout.size :])
