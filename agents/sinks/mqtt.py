"""The `mqtt` sink: at least once, as a batch is done only when the broker has confirmed it all."""

import asyncio
import re
import secrets
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from urllib.parse import quote

import aiomqtt

from agents.sinks.expressions import Template
from agents.sinks.interface import Event, Refused, Sink, Unavailable
from clients.mqtt import client_options, explain_failure
from models.config.sinks import MqttSink

_LONGEST_TOPIC_BYTES = 65_535
# Levels, wildcards, a broker's own topics, and the characters for which it drops the connection.
_NONCHARACTERS = "".join(chr(plane << 16 | end) for plane in range(17) for end in (0xFFFE, 0xFFFF))
_SPECIAL = re.compile(f"[/+#%\x00-\x1f\x7f-\x9f\ufdd0-\ufdef{_NONCHARACTERS}]|^\\$")


def topic_level(text: str) -> str:
    return _SPECIAL.sub(lambda found: quote(found[0], safe=""), text)


class MqttWriter(Sink):
    batch_size = 100

    def __init__(self, sink: MqttSink, topic: Template, message: Template | None) -> None:
        self._sink = sink
        self._topic = topic
        self._message = message
        self._options = client_options(sink.url, sink.tls, sink.username, sink.password)
        self._connection = AsyncExitStack()
        self._client: aiomqtt.Client | None = None

    async def write(self, events: Sequence[Event]) -> None:
        messages = [self._compose(event) for event in events]
        try:
            client = self._client or await self._connect()
            async with asyncio.TaskGroup() as group:
                for topic, payload in messages:
                    sending = client.publish(topic, payload, self._sink.qos, self._sink.retain)
                    group.create_task(sending)
        except* aiomqtt.MqttError as errors:
            await self.close()
            raise Unavailable(explain_failure(self._options, errors.exceptions[0])) from None

    async def close(self) -> None:
        self._client = None
        with suppress(aiomqtt.MqttError):
            await self._connection.aclose()

    def _compose(self, event: Event) -> tuple[str, bytes]:
        topic = self._topic(event.reading)
        if not 0 < len(topic.encode()) <= _LONGEST_TOPIC_BYTES:
            raise Refused(f"its topic would be {len(topic.encode())} bytes long")
        return topic, self._message(event.reading).encode() if self._message else event.json()

    async def _connect(self) -> aiomqtt.Client:
        client = aiomqtt.Client(
            **self._options,
            identifier=f"headwater-{secrets.token_hex(6)}",
            max_inflight_messages=self.batch_size,
        )
        client.pending_calls_threshold = self.batch_size
        self._client = await self._connection.enter_async_context(client)
        return client
