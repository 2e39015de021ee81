"""An MQTT subscriber whose PUBACK follows the spool's sync.

It subscribes at QoS 1, whatever senders use: at QoS 2, paho takes ownership of a message before
we have seen it. `redelivery` makes up the difference.
"""

import asyncio
import time
from collections import deque
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from aiomqtt import MqttError, ProtocolVersion
from msgspec import msgpack
from paho.mqtt.client import MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from clients.mqtt import client_options, explain_failure, is_refusal, may_be_the_version
from clients.retries import Backoff
from edge import log
from edge.line import SourcePort
from edge.sources.envelope import Envelope
from edge.sources.losses import Losses
from edge.sources.mqtt_session import GrantedSession, loss_between
from edge.sources.paho import ManualClient
from edge.sources.redelivery import Redeliveries, RetainedFlag
from edge.sources.waiting import WaitingRoom
from models.config.sources import MqttSource
from models.mqtt_filters import distinct_filters
from models.raw import MAX_PAYLOAD_BYTES, Message

_IDLE_PING_S = 2
_BUSY_PING_S = 0.1
_SILENT_S = 4  # Until the keepalive ends it, a dead connection must not count as listening.
_REPEATS_END_S = 10  # With no repeat for this long, the broker has none left.
_PROBE_S = 3  # For an answer to MQTT 5, before 3.1.1 is tried.
_GOODBYE_S = 2
_ABSENT_RETRY_S = 0.25
_STEADY_S = 1  # A connection that ends sooner may have been taken over by another with our id.
_SUBSCRIBED = "subscribed"
_GRANT = "grant"


async def run(source: MqttSource, line: SourcePort) -> None:
    with Losses(line) as losses:
        await _keep_connected(source, line, losses)


async def _keep_connected(source: MqttSource, line: SourcePort, losses: Losses) -> None:
    """A broker that has lost our session keeps nothing until we are back, so we hurry."""
    options = client_options(source.url, source.tls, source.username, source.password)
    when_absent, when_refused = Backoff(0.05, _ABSENT_RETRY_S), Backoff(0.2)
    while True:
        errors: list[Exception] = []
        for version in [source.version] if source.version else ["5", "3.1.1"]:
            await line.catch_up()
            session = _Session(source, line, losses, version == "5", options)
            try:
                await session.run()
            except (MqttError, OSError) as error:
                errors.append(error)
            if session.was_connected or not may_be_the_version(errors[-1]):
                break
        line.down(explain_failure(options, errors[-1]))
        if session.subscribed_at is not None:
            when_absent.reset()
            when_refused.reset()
            if time.monotonic() < session.subscribed_at + _STEADY_S:
                await asyncio.sleep(_ABSENT_RETRY_S)
        elif session.was_connected or is_refusal(errors[-1]):
            await when_refused.wait()
        else:
            await when_absent.wait()


class _Session:
    """One connection to the broker: it subscribes, spools messages, then acknowledges them."""

    def __init__(
        self,
        source: MqttSource,
        line: SourcePort,
        losses: Losses,
        v5: bool,
        options: dict[str, Any],
    ) -> None:
        self.was_connected = False
        self.subscribed_at: float | None = None
        self._losses = losses
        self._broker = f"{options['hostname']}:{options['port']}"
        self._client_id = source.client_id or line.identity
        self._expiry_s = min(2**32 - 1, max(1, source.session_expiry // 1000))
        self._retained = RetainedFlag(v5)
        self._source = source
        self._line = line
        self._v5 = v5
        self._client = ManualClient(self, **options, **self._session_options())
        self._redeliveries = Redeliveries(line.cursors)
        self._waiting = WaitingRoom(line, self._take, self._put_taken)
        self._messages: list[Message] = []
        self._packet_ids: list[int] = []
        self._acknowledged: list[str] = []  # Keys of marks, since the last ping.
        self._pings: deque[list[str]] = deque()  # For each unanswered ping, the keys it confirms.
        self._heard_at = self._pinged_at = self._repeated_at = time.monotonic()
        self._is_closing = False
        self._resuming: asyncio.Task[None] | None = None

    async def run(self) -> None:
        """Ends only by raising."""
        try:
            await self._client.__aenter__()
            self.was_connected = True
            self._check_session()
            await self._subscribe()
            self.subscribed_at = time.monotonic()
            await self._keep_alive()
        except asyncio.CancelledError:
            if self.was_connected:
                await self._say_goodbye()
            raise
        finally:
            self._waiting.close()
            if self._resuming:
                self._resuming.cancel()
            self._client.abort()

    @cached_property
    def _envelope(self) -> Envelope:
        return Envelope(self._source.keep, self._line.config, self._line.name)

    def _session_options(self) -> dict[str, Any]:
        source = self._source
        options = {
            "identifier": self._client_id,
            "keepalive": min(65_535, max(1, source.keepalive // 1000)),
        }
        if not self._v5:
            return options | {"protocol": ProtocolVersion.V311, "clean_session": False}
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval = self._expiry_s
        properties.ReceiveMaximum = source.in_flight
        # paho holds a packet whole. Up to this size we can refuse it aloud; past it, memory wins.
        properties.MaximumPacketSize = 2 * MAX_PAYLOAD_BYTES
        return options | {
            "protocol": ProtocolVersion.V5,
            "clean_start": False,
            "properties": properties,
            "timeout": None if source.version else _PROBE_S,
        }

    def _check_session(self) -> None:
        """Before we subscribe, as that may fail, and the next connection would find a session."""
        before, now = self._stored_grant(), self._grant()
        if loss := loss_between(before, now, self._client.session_present):
            self._line.put([], self._losses.add(loss) | {_GRANT: msgpack.encode(now)})
        if now.expiry_s is not None and (not before or before.expiry_s != now.expiry_s):
            log.warning(
                "source %s: the MQTT broker keeps our session for only %d s while we are away",
                self._line.name,
                now.expiry_s,
            )

    def _grant(self, qos: int = 1) -> GrantedSession:
        expiry_s = self._client.granted_expiry_s
        is_shorter = expiry_s is not None and expiry_s < self._expiry_s
        return GrantedSession(self._broker, self._client_id, expiry_s if is_shorter else None, qos)

    def _stored_grant(self) -> GrantedSession | None:
        cursors = self._line.cursors
        if _GRANT in cursors:
            return msgpack.decode(cursors[_GRANT], type=GrantedSession)
        # Format version 1 stored only the filters.
        return GrantedSession(self._broker, self._client_id) if _SUBSCRIBED in cursors else None

    async def _subscribe(self) -> None:
        """Each time, for the broker may have lost the session, or the config changed."""
        filters = distinct_filters(self._source.topics)
        before = msgpack.decode(self._line.cursors.get(_SUBSCRIBED, msgpack.encode([])))
        how: Any = 1
        if self._v5:
            how = SubscribeOptions(1, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
        else:
            self._client.ping()  # For `RetainedFlag`.
        granted = await self._answer(self._client.subscribe([(each, how) for each in filters]))
        if refused := [
            each for each, code in zip(filters, granted, strict=False) if code.is_failure
        ]:
            raise MqttError(f"it does not let us subscribe to {refused[0]!r}; check its ACL")
        if stale := [each for each in before if each not in filters]:
            await self._answer(self._client.unsubscribe(stale))
        grant = msgpack.encode(self._grant(min(code.value for code in granted)))
        if before != filters or self._line.cursors.get(_GRANT) != grant:
            self._line.put([], {_SUBSCRIBED: msgpack.encode(filters), _GRANT: grant})

    async def _answer(self, request: Any) -> Any:
        """A whole queue may come ahead of it, so only a lost connection ends the wait."""
        self._client.timeout = float("inf")
        asking = asyncio.ensure_future(request)
        try:
            await asyncio.wait([asking, self._client.lost], return_when=asyncio.FIRST_COMPLETED)
            if not asking.done():
                raise MqttError("it closed the connection when we subscribed; check its ACL")
            return asking.result()
        finally:
            asking.cancel()

    async def _keep_alive(self) -> None:
        self._line.up()
        while not self._client.lost.done():
            await asyncio.wait([self._client.lost], timeout=_IDLE_PING_S / 4)
            self._ping_if_due()
            if self._client.is_reading and time.monotonic() > self._heard_at + _SILENT_S:
                self._line.down("the MQTT broker has stopped answering")
        raise MqttError("the connection was lost; if this repeats, another client may have our id")

    async def _say_goodbye(self) -> None:
        """Acknowledge what is stored. The rest stays with the broker."""
        self._is_closing = True
        self._waiting.close()
        with suppress(TimeoutError, MqttError):
            async with asyncio.timeout(_GOODBYE_S):
                await self._line.store([])
                self._client.ping()
                while self._pings and not self._client.lost.done():
                    await asyncio.sleep(0.01)
                await self._client.__aexit__(None, None, None)

    def on_message(self, message: MQTTMessage) -> None:
        message.retain = message.retain and self._retained.is_replay(message.qos, message.dup)
        size = min(len(message.payload), self._line.max_bytes)
        if message.qos:
            if not self._is_closing:
                self._waiting.add(message, size)
        elif self._waiting.admits(size):
            self._take(message)
        elif not message.retain:
            self._put_taken()
            self._line.offer([self._as_entry(message)])

    def _take(self, message: MQTTMessage) -> None:
        if message.qos:
            self._packet_ids.append(message.mid)
        if message.retain:
            return
        if message.qos:
            if message.dup:
                self._repeated_at = time.monotonic()
            topic, payload = message.topic, bytes(message.payload)
            if self._redeliveries.is_repeat(message.mid, topic, payload, message.dup):
                return
        self._messages.append(self._as_entry(message))

    def _as_entry(self, message: MQTTMessage) -> Message:
        attributes = _attributes(message.properties) if self._v5 else None
        if attributes:
            attributes = self._envelope.attributes(attributes) or None
        return self._line.message(bytes(message.payload), message.topic, None, attributes)

    def on_read(self) -> None:
        self._heard_at = time.monotonic()
        if self.subscribed_at is not None and self._line.is_down and not self._client.lost.done():
            self._line.up()
        self._put_taken()
        if self._client.is_reading and (self._waiting.is_full or not self._line.keeps_up):
            self._client.pause_reading()
            self._resuming = asyncio.create_task(self._resume())

    def _put_taken(self) -> None:
        if self._messages or self._packet_ids:
            self._put(repeats_ended=self._redeliveries.has_seen_new)
        self._waiting.were_put()

    def on_ping(self) -> None:
        self._pinged_at = time.monotonic()
        self._pings.append(self._acknowledged)
        self._acknowledged = []

    def on_suback(self) -> None:
        self._retained.on_suback()

    def on_pong(self) -> None:
        self._retained.on_pong()
        if self._pings and (keys := self._pings.popleft()):
            self._line.put([], self._redeliveries.confirm(keys))
        is_quiet = self._pinged_at > self._repeated_at + _REPEATS_END_S
        if (is_quiet and self._waiting.is_empty) or not self._client.session_present:
            self._put(repeats_ended=True)

    def _put(self, repeats_ended: bool) -> None:
        marks = self._redeliveries.remember()
        keys = [*marks, *(self._redeliveries.take_inherited() if repeats_ended else ())]
        if self._messages or self._packet_ids or keys:
            acknowledge = partial(self._acknowledge, self._packet_ids, keys)
            self._line.put(self._messages, marks, acknowledge)
            self._messages, self._packet_ids = [], []

    def _acknowledge(self, packet_ids: list[int], keys: list[str]) -> None:
        self._client.acknowledge(packet_ids)
        self._acknowledged += keys
        self._ping_if_due()

    def _ping_if_due(self) -> None:
        wait_s = _BUSY_PING_S if self._acknowledged else _IDLE_PING_S
        if not self._pings and time.monotonic() > self._pinged_at + wait_s:
            self._client.ping()

    async def _resume(self) -> None:
        while self._waiting.is_full:
            await asyncio.sleep(_BUSY_PING_S)
        await self._line.catch_up()
        self._heard_at = time.monotonic()
        self._client.resume_reading()


def _attributes(properties: Any) -> dict[str, str] | None:
    given = vars(properties) if properties else {}
    attributes = {f"mqtt.user.{name}": value for name, value in given.get("UserProperty", ())}
    if "ContentType" in given:
        attributes["mqtt.content-type"] = given["ContentType"]
    return attributes or None
