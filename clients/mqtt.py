"""Connecting to an MQTT broker."""

import asyncio
from typing import Any
from urllib.parse import unquote, urlsplit

from aiomqtt import MqttCodeError
from pydantic import SecretStr

from clients.tls import tls_context
from models.config.base import Tls


def client_options(
    url: SecretStr,
    tls: Tls | None = None,
    username: str | None = None,
    password: SecretStr | None = None,
) -> dict[str, Any]:
    """The arguments of `aiomqtt.Client` that say where to connect, and as whom."""
    parts = urlsplit(url.get_secret_value())
    secure = parts.scheme == "mqtts" or tls is not None
    secret = password.get_secret_value() if password else unquote(parts.password or "")
    return {
        "hostname": parts.hostname,
        "port": parts.port or (8883 if secure else 1883),
        "username": username or unquote(parts.username or "") or None,
        "password": secret or None,
        "tls_context": tls_context(tls or Tls()) if secure else None,
    }


def may_be_the_version(error: Exception) -> bool:
    """Old brokers answer MQTT 5 with anything from a proper refusal to silence."""
    return "Errno" not in str(error) and "SSL" not in str(error)


def is_refusal(error: Exception) -> bool:
    """Whether the broker is there and will not have us, so that trying again soon is no use."""
    return isinstance(error, MqttCodeError) or "SSL" in str(error)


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
    elif "Connection refused" in cause:
        why = "nothing listens there; start the broker, or check the url"
    else:
        why = cause
    return f"no connection to the MQTT broker at {options['hostname']}:{options['port']}: {why}"
