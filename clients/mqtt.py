"""Connecting to an MQTT broker."""

import asyncio
from typing import Any
from urllib.parse import unquote, urlsplit

import aiomqtt
from pydantic import SecretStr

from clients.tls import tls_context
from models.config.base import MQTT_PORTS, Tls

_NO_WEBSOCKET = "WebSocket handshake error"


class MqttClient(aiomqtt.Client):
    """aiomqtt's client, mended for WebSockets.

    When the socket takes only part of a frame, paho is told that nothing was sent, and drops the
    packet. Told to try again, it keeps the packet, and the rest of the frame follows.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        paho: Any = self._client
        send = paho._sock_send

        def send_or_wait(data: bytes) -> int:
            if not (sent := send(data)):
                raise BlockingIOError
            return int(sent)

        paho._sock_send = send_or_wait


def client_options(
    url: SecretStr,
    tls: Tls | None = None,
    username: str | None = None,
    password: SecretStr | None = None,
) -> dict[str, Any]:
    """The arguments of `MqttClient` that say where to connect, and as whom."""
    parts = urlsplit(url.get_secret_value())
    is_websocket = parts.scheme in ("ws", "wss")
    secure = parts.scheme in ("mqtts", "wss") or tls is not None
    scheme = ("ws" if is_websocket else "mqtt") + ("s" if secure else "")
    secret = password.get_secret_value() if password else unquote(parts.password or "")
    options = {
        "hostname": parts.hostname,
        "port": parts.port or MQTT_PORTS[scheme],
        "username": username or unquote(parts.username or "") or None,
        "password": secret or None,
        "tls_context": tls_context(tls or Tls()) if secure else None,
    }
    if is_websocket:
        path = (parts.path or "/mqtt") + (f"?{parts.query}" if parts.query else "")
        options |= {"transport": "websockets", "websocket_path": path}
    return options


def may_be_the_version(error: Exception) -> bool:
    """Old brokers answer MQTT 5 with anything from a proper refusal to silence."""
    return "Errno" not in str(error) and not _is_below_mqtt(error)


def is_refusal(error: Exception) -> bool:
    """Whether the broker is there and will not have us, so that trying again soon is no use."""
    return isinstance(error, aiomqtt.MqttCodeError) or _is_below_mqtt(error)


def _is_below_mqtt(error: Exception) -> bool:
    return "SSL" in str(error) or _NO_WEBSOCKET in str(error)


def heed_cancellation() -> None:
    """Python 3.11's `wait_for`, within aiomqtt, swallows one that comes with its result."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


def explain_failure(options: dict[str, Any], error: BaseException) -> str:
    """The cause and the way out, with no password."""
    cause = str(error) or "no answer"
    if "not authori" in cause.lower() or "password" in cause.lower():
        user = options["username"]
        why = f"it refused the password of {user!r}" if user else "it wants a user and password"
    elif "CERTIFICATE_VERIFY_FAILED" in cause:
        why = "its certificate is not trusted for that address; check tls.ca"
    elif _NO_WEBSOCKET in cause:
        why = "it did not open a WebSocket; check the url's port and path, and ws:// or wss://"
    elif "Connection refused" in cause:
        why = "nothing listens there; start the broker, or check the url"
    else:
        why = cause
    return f"no connection to the MQTT broker at {options['hostname']}:{options['port']}: {why}"
