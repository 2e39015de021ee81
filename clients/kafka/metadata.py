"""The metadata request that tells topics' ids, which aiokafka does not have.

A topic that is deleted and made again has another id, whatever its offsets have come to.
"""

from io import BytesIO
from typing import Any, NamedTuple

from aiokafka.errors import (
    LeaderNotAvailableError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    for_code,
)
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Schema,
    TaggedFields,
)

from clients.kafka.refusals import forbidden

_TEXT, _TAGS = CompactString("utf-8"), ("tags", TaggedFields)
_NO_ID = bytes(16)


class TopicState(NamedTuple):
    """A topic as Kafka has it now."""

    id: str
    partitions: int


class _Uuid:
    """Kafka's type for a topic's id."""

    @staticmethod
    def encode(value: bytes) -> bytes:
        return value

    @staticmethod
    def decode(data: BytesIO) -> bytes:
        return data.read(len(_NO_ID))


_BROKERS = CompactArray(("id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), _TAGS)
_PARTITIONS = CompactArray(
    *(("error", Int16), ("number", Int32), ("leader", Int32), ("leader_epoch", Int32)),
    *((name, CompactArray(Int32)) for name in ("replicas", "in_sync", "offline")),
    _TAGS,
)
_TOPICS = CompactArray(
    *(("error", Int16), ("name", _TEXT), ("id", _Uuid), ("is_internal", Boolean)),
    *(("partitions", _PARTITIONS), ("operations", Int32), _TAGS),
)


class _Reply(Response):  # type: ignore[misc]
    """Version 10 of the metadata response, which brokers give from Kafka 2.8 on."""

    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        *(("throttle_ms", Int32), ("brokers", _BROKERS), ("cluster", _TEXT), ("controller", Int32)),
        *(("topics", _TOPICS), ("operations", Int32), _TAGS),
    )


class _Question(RequestStruct):  # type: ignore[misc]
    """Version 10 of the metadata request."""

    API_KEY, API_VERSION, FLEXIBLE_VERSION, RESPONSE_TYPE = 3, 10, True, _Reply
    SCHEMA = Schema(
        ("topics", CompactArray(("id", _Uuid), ("name", _TEXT), _TAGS)),
        *((name, Boolean) for name in ("create", "cluster_operations", "topic_operations")),
        _TAGS,
    )


class TopicsRequest(Request[_Question]):  # type: ignore[misc]
    """Asks for the ids and partitions of some topics. It creates none."""

    API_KEY = 3

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class([(_NO_ID, it, {}) for it in self._topics], *[False] * 3, {})


def topics_in(reply: Any) -> dict[str, TopicState]:
    """Those that exist."""
    found = {}
    for code, name, id_, _, partitions, *_ in reply.topics:
        if partitions:
            found[name] = TopicState(id_.hex(), len(partitions))
        elif for_code(code) is TopicAuthorizationFailedError:
            raise forbidden(name, "Describe")
        elif for_code(code) not in (UnknownTopicOrPartitionError, LeaderNotAvailableError):
            raise for_code(code)(name)
    return found
