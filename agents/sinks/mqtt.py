"""The `mqtt` sink: at least once, as a batch is done only when the broker has confirmed it all."""

import asyncio
import math
import re
import secrets
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any
from urllib.parse import quote

import aiomqtt
from paho.mqtt.reasoncodes import ReasonCode

from agents.sinks.events import Events
from agents.sinks.expressions import OfBlock
from agents.sinks.interface import Event, Refused, Sink, Unavailable, Unsendable
from clients.cancelling import cancel
from clients.mqtt import (
    MqttClient,
    client_options,
    explain_failure,
    heed_cancellation,
    may_be_the_version,
)
from models.columns import mapped
from models.config.sinks import MqttSink

_LONGEST_TOPIC_BYTES = 65_535
_LARGEST_PACKET_BYTES = 2**28 - 1
_FRAMING_BYTES = 10
_MOST_IN_FLIGHT = 20
# An ACL may deny one device's topic or all of them, which only a later message can show.
_BLAMES_THE_MESSAGE = ("Topic name invalid", "Payload format invalid", "Not authorized")
# Levels, wildcards, a broker's own topics, and the characters for which it drops the connection.
_NONCHARACTERS = "".join(chr(plane << 16 | end) for plane in range(17) for end in (0xFFFE, 0xFFFF))
_SPECIAL = re.compile(f"[/+#%\x00-\x1f\x7f-\x9f\ufdd0-\ufdef{_NONCHARACTERS}]|^\\$")


def topic_level(text: str) -> str:
    return _SPECIAL.sub(lambda found: quote(found[0], safe=""), text)


class _Client(MqttClient):
    """An MQTT client that keeps what aiomqtt drops: the broker's refusals and its limits."""

    largest_packet = _LARGEST_PACKET_BYTES
    most_in_flight = _MOST_IN_FLIGHT
    highest_qos = 2
    can_retain = True
    refusal: ReasonCode | None = None

    def _on_connect(self, *arguments: Any) -> None:
        limits = arguments[-1]
        self.largest_packet = getattr(limits, "MaximumPacketSize", self.largest_packet)
        self.most_in_flight = min(_MOST_IN_FLIGHT, getattr(limits, "ReceiveMaximum", 2**16))
        self.highest_qos = getattr(limits, "MaximumQoS", self.highest_qos)
        self.can_retain = bool(getattr(limits, "RetainAvailable", True))
        super()._on_connect(*arguments)

    def _on_disconnect(self, *arguments: Any) -> None:
        super()._on_disconnect(*arguments)
        if self._disconnected.done() and not self._disconnected.cancelled():
            self._disconnected.exception()  # The next write reports it, so asyncio need not.

    def _on_publish(self, *arguments: Any) -> None:
        if arguments[3].is_failure:
            self.refusal = arguments[3]
        super()._on_publish(*arguments)


class MqttWriter(Sink):
    """Publishes each event as an MQTT message, and reconnects after a failed write."""

    batch_size = 100
    takes_columns = True

    def __init__(self, sink: MqttSink, topic: OfBlock, message: OfBlock | None) -> None:
        self._sink = sink
        self._topic = topic
        self._message = message
        self._options = client_options(sink.url, sink.tls, sink.username, sink.password)
        self._connection = AsyncExitStack()
        self._client: _Client | None = None
        # After a write that failed, messages may be in flight, and Mosquitto may have hung up.
        self._is_spoilt = False

    async def write(self, events: Sequence[Event]) -> None:
        if self._is_spoilt:
            await self.close()
        try:
            client = self._client = self._client or await self._connect()
            await self._publish(client, self._compose(Events.of(events), client))
        except aiomqtt.MqttError as error:
            await self.close()
            raise Unavailable(explain_failure(self._options, error)) from None
        finally:
            heed_cancellation()

    async def close(self) -> None:
        self._client, self._is_spoilt = None, False
        with suppress(aiomqtt.MqttError):
            await self._connection.aclose()

    def _compose(self, events: Events, client: _Client) -> list[tuple[str, bytes]]:
        blocks, text = events.blocks(), self._message
        topics = blocks.column(self._topic)
        payloads = mapped(str.encode, blocks.column(text)) if text else events.jsons()
        return [self._checked(*each, client) for each in zip(topics, payloads, strict=True)]

    @staticmethod
    def _checked(topic: str, payload: bytes, client: _Client) -> tuple[str, bytes]:
        if not 0 < (size := len(topic.encode())) <= _LONGEST_TOPIC_BYTES:
            raise Unsendable(f"its topic would be {size:,} bytes long")
        if size + len(payload) + _FRAMING_BYTES > client.largest_packet:
            raise Refused(f"the broker takes no message over {client.largest_packet:,} bytes")
        return topic, payload

    async def _publish(self, client: _Client, messages: list[tuple[str, bytes]]) -> None:
        qos, unsent, confirmed = self._qos(client), iter(messages), 0

        async def publish_in_turn() -> None:
            nonlocal confirmed
            for message in unsent:
                await client.publish(*message, qos, self._sink.retain, timeout=math.inf)
                confirmed += 1
                if client.refusal is not None:
                    kind = Refused if str(client.refusal) in _BLAMES_THE_MESSAGE else Unavailable
                    raise kind(f"the broker would not publish a message: {client.refusal}")

        self._is_spoilt = True
        sends = [asyncio.create_task(publish_in_turn()) for _ in range(client.most_in_flight)]
        try:
            # One timer for all: aiomqtt's own would cost a task for each message.
            running, before = set(sends), -1
            while running:
                if before == confirmed:
                    raise aiomqtt.MqttError("Operation timed out")
                before = confirmed
                done, running = await asyncio.wait(
                    running, timeout=client.timeout, return_when=asyncio.FIRST_EXCEPTION
                )
                for send in done:
                    send.result()
        finally:
            await cancel(sends, again_after_s=0.1)
        self._is_spoilt = False

    def _qos(self, client: _Client) -> int:
        """The broker would drop the connection, with no word of why, for more than it offers."""
        if self._sink.retain and not client.can_retain:
            raise aiomqtt.MqttError("it retains no messages; remove the sink's `retain`")
        if self._sink.qos and not client.highest_qos:
            raise aiomqtt.MqttError("it confirms no messages; set `qos: 0` to accept that")
        return min(self._sink.qos, client.highest_qos)

    async def _connect(self) -> _Client:
        """Version 5 if it can, as an older broker confirms even a message that it drops."""
        try:
            return await self._connect_with(aiomqtt.ProtocolVersion.V5)
        except aiomqtt.MqttError as error:
            if not may_be_the_version(error):
                raise
        return await self._connect_with(aiomqtt.ProtocolVersion.V311)

    async def _connect_with(self, version: aiomqtt.ProtocolVersion) -> _Client:
        identifier = f"headwater-{secrets.token_hex(6)}"
        client = _Client(**self._options, identifier=identifier, protocol=version)
        client.pending_calls_threshold = self.batch_size
        await self._connection.enter_async_context(client)
        return client
