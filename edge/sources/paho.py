"""An aiomqtt client that acknowledges when told to, can stop reading, and shows its pings.

aiomqtt 2 offers none of these, so this file reaches into it and into paho.
"""

import asyncio
import struct
from collections.abc import Sequence
from typing import Any, Protocol

import aiomqtt
from paho.mqtt.client import PUBACK, MQTTMessage

from clients.mqtt import MqttClient

_puback = struct.Struct("!BBH").pack
_READ_BYTES = 64 * 2**10


class Handler(Protocol):
    """The callbacks through which a `ManualClient` hands over what it receives."""

    def on_message(self, message: MQTTMessage) -> None: ...
    def on_read(self) -> None:
        """Some bytes came, and all the whole packets in them have been handled."""

    def on_ping(self) -> None: ...
    def on_pong(self) -> None: ...
    def on_suback(self) -> None: ...


class ManualClient(MqttClient):
    """An MQTT client with manual acknowledgements, good for one connection.

    Messages can come before `__aenter__` has returned.
    """

    def __init__(self, handler: Handler, **options: Any) -> None:
        super().__init__(**options)
        self.is_reading = True
        self.session_present = False
        self.granted_expiry_s: int | None = None  # If the broker has overruled our own.
        self._handler = handler
        self._unread = memoryview(b"")
        self._may_receive = False
        paho: Any = self._client
        self._paho = paho
        self._receive, paho._sock_recv = paho._sock_recv, self._buffered_receive
        self._send_ping, paho._send_pingreq = paho._send_pingreq, self.ping
        self._take_pong, paho._handle_pingresp = paho._handle_pingresp, self._pong
        paho.manual_ack_set(True)
        paho.disable_logger()
        paho.on_message = lambda _client, _data, message: handler.on_message(message)

    def acknowledge(self, packet_ids: Sequence[int]) -> None:
        """In one write, where paho would make one for each."""
        if packet_ids and self._paho.socket():
            packets = b"".join(_puback(PUBACK, 2, packet_id) for packet_id in packet_ids)
            self._paho._packet_queue(PUBACK, packets, 0, 1)

    def ping(self) -> Any:
        self._handler.on_ping()
        return self._send_ping()

    def pause_reading(self) -> None:
        if self.is_reading and (connection := self._paho.socket()):
            self._loop.remove_reader(connection.fileno())
        self.is_reading = False

    def resume_reading(self) -> None:
        self.is_reading = True
        if connection := self._paho.socket():
            self._loop.add_reader(connection.fileno(), self._read)

    @property
    def lost(self) -> "asyncio.Future[None]":
        """Done when the connection has ended."""
        return self._disconnected

    def abort(self) -> None:
        self._paho._sock_close()
        for future in (self._connected, self._disconnected):
            if future.done() and not future.cancelled():
                future.exception()

    def _on_socket_open(self, client: Any, userdata: Any, sock: Any) -> None:
        def start() -> None:
            self._misc_task = self._loop.create_task(self._misc_loop())
            self.resume_reading()

        self._loop.call_soon_threadsafe(start)

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        def watch() -> None:
            if sock.fileno() >= 0:
                self._loop.add_writer(sock.fileno(), client.loop_write)

        self._loop.call_soon_threadsafe(watch)

    def _on_connect(
        self, client: Any, userdata: Any, flags: Any, reason_code: Any, properties: Any = None
    ) -> None:
        self.session_present = flags.session_present
        self.granted_expiry_s = getattr(properties, "SessionExpiryInterval", None)
        super()._on_connect(client, userdata, flags, reason_code, properties)

    def _on_subscribe(self, *arguments: Any) -> None:
        self._handler.on_suback()
        super()._on_subscribe(*arguments)

    def _on_disconnect(self, *arguments: Any) -> None:
        if not self._connected.done():  # aiomqtt would wait out its time limit.
            self._connected.set_exception(aiomqtt.MqttError("it closed the connection"))
        super()._on_disconnect(*arguments)

    def _read(self) -> None:
        """One system call for many packets, where paho would make three for each."""
        try:
            while connection := self._paho.socket():
                self._may_receive = True
                self._paho.loop_read()
                while self._unread and self._paho.socket():
                    self._paho.loop_read()
                if not self._paho.socket() or not getattr(connection, "pending", int)():
                    break
        except Exception as error:
            # A packet that paho cannot parse. Only a new connection can get past it.
            if not self._disconnected.done():
                self._disconnected.set_exception(error)
            self.pause_reading()
        self._handler.on_read()

    def _buffered_receive(self, most: int) -> bytes:
        if not self._unread:
            if not self._may_receive:
                raise BlockingIOError
            self._may_receive = False
            self._unread = memoryview(self._receive(_READ_BYTES))
        data, self._unread = self._unread[:most], self._unread[most:]
        return bytes(data)

    def _pong(self) -> Any:
        self._handler.on_pong()
        return self._take_pong()
