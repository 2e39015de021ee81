"""The event that a plugin's agent gets, and where it came from.

An event's *origin* names the partitions by which it came, each with the agent that read it, such as
`orders/3:split>by-country/0:count`. Events of one origin keep their order however they are read, so
each origin has an event clock of its own. Two agents do not, as they take turns with whole batches.
"""

from typing import Any

import faust
from faust.events import USE_EXISTING_VALUE
from faust.types import Message

from models.kafka_record import Headers

_HEADER = "headwater-origin"
_LONGEST_PATH = 4  # Agents may send to each other in a circle.
RELAYED = ">"


class PluginEvent(faust.Event):
    """A Faust event with its origin."""

    origin = ""
    # For one of Headwater's own readings, alerts or rows. Its message then has no value.
    item: Any = None

    async def forward(self, channel: Any, *args: Any, **options: Any) -> Any:
        is_given = (
            len(args) > 1 or options.get("value", USE_EXISTING_VALUE) is not USE_EXISTING_VALUE
        )
        if self.item is not None and not is_given:
            options["value"] = self.value
        return await super().forward(channel, *args, **options)


def origin_of(agent: str, topic: str, partition: int) -> str:
    return f"{topic}/{partition}:{agent}"


def sender_of(edge: str, source: str) -> str:
    """How the origin of a feed's reading begins."""
    return f"{edge}/{source}@"


def origin_header(event: PluginEvent, *, with_time: bool) -> tuple[str, bytes]:
    """The time goes here, as Kafka would expire a record that was stamped with an old one."""
    time = round(event.message.timestamp * 1000) if with_time else ""
    path = RELAYED.join(event.origin.split(RELAYED)[-_LONGEST_PATH:])
    return _HEADER, f"{time} {path}".encode()


def take_origin(message: Message, origin: str) -> str:
    """Takes `origin_header` out of a message, and gives the message the time that it holds."""
    headers: Headers = message.headers  # type: ignore[assignment]
    for name, value in headers:
        if name == _HEADER:
            time, _, path = value.decode().partition(" ")
            message.timestamp = int(time) / 1000 if time else message.timestamp
            message.headers = [header for header in headers if header[0] != _HEADER]
            return f"{path}{RELAYED}{origin}"
    return origin
