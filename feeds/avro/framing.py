"""The bytes before a record, which name its schema."""

import struct

from models.config.feeds import Framing


def record_header(framing: Framing, registered_id: int) -> bytes:
    schema_id = registered_id if framing.id is None else framing.id
    if framing.type == "confluent":
        return struct.pack(">BI", 0, schema_id)
    if framing.protocol == 1:
        return struct.pack(">Bqi", 1, schema_id, framing.version)
    return struct.pack(">Bq" if framing.protocol == 2 else ">BI", framing.protocol, schema_id)
