"""The bytes before a record, which name its schema."""

from feeds.formats.avro_framing import CONFLUENT, write_header
from models.config.feeds import Framing


def record_header(framing: Framing, registered_id: int) -> bytes:
    schema_id = registered_id if framing.id is None else framing.id
    if framing.type == "confluent":
        return write_header(CONFLUENT, schema_id)
    if framing.protocol == 1:
        return write_header(1, schema_id, framing.version)
    return write_header(framing.protocol, schema_id)
