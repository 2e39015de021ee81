"""Logs: quiet when all is well, as text or as JSON lines, on standard error."""

import json
import logging
import os
import re
from typing import Any

from models.faults import UserError
from models.times import format_time

# These log every retry. What matters of that, Headwater says once, in its own words.
_CHATTY = ("aiokafka", "mqtt", "amqtt", "httpx", "paramiko")
# These quote whole requests: a SASL login, a webhook's path, a token. No level shows them.
_INDISCREET = (
    "aiokafka.conn",
    "aiohttp.access",
    "apprise",
    "urllib3",
    "requests",
    "oauthlib",
    "botocore",
    "aiobotocore",
    "s3fs",
)
# Each Faust service logs its start and stop, under the name of the module that defines it.
_SERVICES = ("faust", "mode", "agents.runtime", "app.worker.faust_app")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")


class _Formatter(logging.Formatter):
    """Formats a log record as text or JSON, with the credentials in any URL masked."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time, level = format_time(int(record.created * 1000)), record.levelname.lower()
        message = _URL_CREDENTIALS.sub("***@", super().format(record))
        if self._as_json:
            return json.dumps(
                {"time": time, "level": level, "logger": record.name, "message": message}
            )
        return f"{time} {level:7} {message}"


def _is_litter(record: logging.LogRecord) -> bool:
    """What asyncio says of the futures and connections of a Kafka client that was thrown away."""
    if record.name != "asyncio":
        return False
    message, raised = record.getMessage(), record.exc_info and record.exc_info[0]
    unheard = message.startswith("Future exception") and "aiokafka" in repr(raised)
    return unheard or "aiokafka" in message.lower()


def configure_logs(level: str | None = None, file: Any = None) -> None:
    """HEADWATER_LOG_LEVEL sets the level, and HEADWATER_LOG_FORMAT=json the format."""
    level = (level or os.environ.get("HEADWATER_LOG_LEVEL") or "info").upper()
    if level not in logging.getLevelNamesMapping():
        raise UserError(f"{level.lower()!r} is no log level; use debug, info, warning or error")
    handler = logging.FileHandler(file) if file else logging.StreamHandler()
    handler.setFormatter(_Formatter(os.environ.get("HEADWATER_LOG_FORMAT") == "json"))
    logging.basicConfig(level=level, handlers=[handler], force=True)
    handler.addFilter(lambda record: not record.name.startswith(_INDISCREET))
    if level != "DEBUG":
        handler.addFilter(
            lambda record: not (record.name.startswith(_CHATTY) or _is_litter(record))
        )
        for name in _SERVICES:
            logging.getLogger(name).setLevel(logging.WARNING)
