"""A feed's public topic: its Avro schema, and the writer of its records."""

from feeds.avro.framing import record_header
from feeds.avro.schemas import check_schemas, feed_schema
from feeds.avro.writer import record_writer

__all__ = ["check_schemas", "feed_schema", "record_header", "record_writer"]
