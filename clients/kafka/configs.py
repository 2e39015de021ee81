"""The requests that read and change the settings of topics and brokers."""

from collections.abc import Collection
from typing import Any, NamedTuple

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    InvalidConfigurationError,
    InvalidRequestError,
    PolicyViolationError,
    TopicAuthorizationFailedError,
    for_code,
)
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Int8, Int16, Int32, Schema, String

# How clusters refuse a setting that nobody may have there.
DISALLOWED = (PolicyViolationError, InvalidConfigurationError, InvalidRequestError)

_SET_ON_THE_TOPIC = 1  # Kafka's code for where a value comes from.
_SET = 0
_TEXT = String("utf-8")


class Setting(NamedTuple):
    """The value that Kafka has for one setting of a topic."""

    value: str
    is_inherited: bool  # From the broker's defaults.


class Refusal(NamedTuple):
    """Why Kafka would not make or change a topic."""

    kind: Any  # The error's class.
    message: str

    @classmethod
    def of(cls, code: int, message: str | None) -> "Refusal":
        return cls(for_code(code), message or for_code(code).__name__)


async def topic_settings(
    admin: AIOKafkaAdminClient, names: Collection[str], only: Collection[str] = ()
) -> dict[str, dict[str, Setting]]:
    """It leaves out the topics whose settings we may not see."""
    keys = dict.fromkeys(only, "") or None
    asked = [ConfigResource(ConfigResourceType.TOPIC, name, keys) for name in names]
    found = {}
    for reply in await admin.describe_configs(asked) if asked else ():
        for code, message, _, name, entries in reply.resources:
            if not code:
                found[name] = {
                    key: Setting(value, source != _SET_ON_THE_TOPIC)
                    for key, value, _, source, *_ in entries
                    if value is not None
                }
            elif for_code(code) is not TopicAuthorizationFailedError:
                raise for_code(code)(f"{name}: {message}")
    return found


async def broker_setting(admin: AIOKafkaAdminClient, name: str) -> int | None:
    """Of any one broker. A rented cluster seldom tells."""
    broker = admin._client.get_random_node()
    asked = ConfigResource(ConfigResourceType.BROKER, str(broker), {name: ""})
    [reply] = await admin.describe_configs([asked])
    told = (it[1] for *_, entries in reply.resources for it in entries or () if it[0] == name)
    return int(value) if (value := next(told, None)) else None


async def change_setting(
    admin: AIOKafkaAdminClient, topic: str, name: str, value: str
) -> Refusal | None:
    """Only that one. Some clusters refuse a request that so much as repeats cleanup.policy."""
    [(code, message, *_)] = (await admin._send_request(_Change(topic, name, value))).resources
    if code and for_code(code).retriable:
        raise for_code(code)(f"{topic}: {message}")
    return Refusal.of(code, message) if code else None


class _Reply(Response):  # type: ignore[misc]
    """Version 0 of the response to IncrementalAlterConfigs."""

    API_KEY, API_VERSION = 44, 0
    SCHEMA = Schema(
        ("throttle_ms", Int32),
        ("resources", Array(("error", Int16), ("message", _TEXT), ("type", Int8), ("name", _TEXT))),
    )


class _Question(RequestStruct):  # type: ignore[misc]
    """Version 0 of IncrementalAlterConfigs, which aiokafka does not have."""

    API_KEY, API_VERSION, RESPONSE_TYPE = 44, 0, _Reply
    _CHANGES = Array(("name", _TEXT), ("operation", Int8), ("value", _TEXT))
    SCHEMA = Schema(
        ("resources", Array(("type", Int8), ("name", _TEXT), ("changes", _CHANGES))),
        ("validate_only", Boolean),
    )


class _Change(Request[_Question]):  # type: ignore[misc]
    """Sets one setting of one topic."""

    API_KEY = 44

    def __init__(self, topic: str, name: str, value: str) -> None:
        self._resource = ConfigResourceType.TOPIC, topic, [(name, _SET, value)]

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class([self._resource], False)
