"""Listens to an MQTT broker for a while, in a session that leaves nothing behind."""

import asyncio
import secrets
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from aiomqtt import MqttError, ProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from app.analysis.files import EDGE_NAME
from app.starter.sample import Sample
from clients.mqtt import MqttClient, client_options, explain_failure, may_be_the_version
from feeds.infer.records import RETAINED
from models.config.sources import MqttSource
from models.faults import UserError
from models.mqtt_filters import distinct_filters
from models.raw import MAX_PAYLOAD_BYTES
from models.readings import Meta
from models.times import now_ms

_ANSWER_S = 5
_TICK_S = 0.1
_ENDINGS = (signal.SIGINT, signal.SIGTERM)


class Listened(NamedTuple):
    """How long it listened, and why it stopped early, if the broker was the cause."""

    ms: int
    problem: str | None = None


class _Listener(MqttClient):
    """Hands each message straight to the sample, where aiomqtt would queue them without bound."""

    sample: Sample

    @property
    def is_lost(self) -> bool:
        return self._disconnected.done()

    def _on_message(self, client: Any, userdata: Any, message: Any) -> None:
        now, attributes = now_ms(), {RETAINED: "true"} if message.retain else None
        meta = Meta(EDGE_NAME, "", now, now, topic=message.topic, attributes=attributes)
        self.sample.add((bytes(message.payload), meta))


async def listen(
    source: MqttSource, for_ms: int, sample: Sample, on_tick: Callable[[int], None]
) -> Listened:
    """Ctrl-C ends it early. `on_tick` is given the time so far. Raises UserError."""
    options = client_options(source.url, source.tls, source.username, source.password)
    try:
        client = await _connect(options, sample)
    except MqttError as error:
        raise UserError(explain_failure(options, error)) from None
    loop, stopped = asyncio.get_running_loop(), asyncio.Event()
    for ending in _ENDINGS:
        loop.add_signal_handler(ending, stopped.set)
    try:
        await _subscribe(client, source.topics)
        began = time.monotonic()
        while (ms := round((time.monotonic() - began) * 1000)) < for_ms and not stopped.is_set():
            if client.is_lost:
                return Listened(ms, "the broker closed the connection")
            on_tick(ms)
            await asyncio.sleep(_TICK_S)
        return Listened(ms)
    finally:
        for ending in _ENDINGS:
            loop.remove_signal_handler(ending)
        with suppress(MqttError):
            await client.__aexit__(None, None, None)


async def _connect(options: dict[str, Any], sample: Sample) -> _Listener:
    async def connect(**session: Any) -> _Listener:
        identifier = f"headwater-init-{secrets.token_hex(4)}"
        client = _Listener(**options, **session, identifier=identifier, timeout=_ANSWER_S)
        client.sample = sample
        await client.__aenter__()
        return client

    limits = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    limits.MaximumPacketSize = MAX_PAYLOAD_BYTES
    try:
        return await connect(protocol=ProtocolVersion.V5, clean_start=True, properties=limits)
    except MqttError as error:
        if not may_be_the_version(error):
            raise
    return await connect(protocol=ProtocolVersion.V311, clean_session=True)


async def _subscribe(client: _Listener, topics: list[str]) -> None:
    """At QoS 0, for which the broker keeps nothing for us."""
    filters = distinct_filters(topics)
    remedy = "check its ACL, or name the topics that this user may read with --topic"
    try:
        granted: Any = await client.subscribe([(each, 0) for each in filters])
    except MqttError:
        raise UserError(f"the broker did not accept the subscription; {remedy}") from None
    if refused := [each for each, code in zip(filters, granted, strict=False) if code.is_failure]:
        raise UserError(f"the broker does not let us subscribe to {refused[0]!r}; {remedy}")
