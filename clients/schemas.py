"""The built-in registry's content: the records of NAME.schemas."""

import hashlib
import json
from typing import Any, Self

from msgspec import Struct

from clients.kafka.reader import open_reader
from models.config import Config
from models.topics import Topics
from models.versioned import Codec


class StoredSchema(Struct, frozen=True):
    """One Avro schema in the built-in registry, under its subject and id."""

    subject: str
    id: int
    text: str

    @classmethod
    def of(cls, subject: str, schema: Any) -> Self:
        """The id is a fingerprint of the schema, so workers agree on it with no leader."""
        text = json.dumps(schema, sort_keys=True, separators=(",", ":"))
        fingerprint = int.from_bytes(hashlib.sha256(text.encode()).digest()[:4])
        return cls(subject, fingerprint % (2**31 - 1) + 1, text)

    @property
    def key(self) -> bytes:
        return f"{self.subject}/{self.id}".encode()


SCHEMA: Codec[StoredSchema] = Codec("schema", StoredSchema)


async def read_schemas(config: Config) -> list[StoredSchema]:
    """In the order in which they were registered."""
    async with open_reader(config.kafka) as reader:
        table = await reader.table(Topics(config).schemas.name)
    return [SCHEMA.decode(stored) for stored in table.values()]
