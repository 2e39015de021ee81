"""Keeps a sink's secrets out of the errors that reach logs, the status and dead letters."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, SecretStr

from models.config.mysql_url import MYSQL_PREFIXES
from models.config.sinks import BaseSink, NotifySink, PluginSink

_LONGEST_REASON = 500
_SHORTEST_SECRET = 4  # Hiding "1" or "in" would only garble the message.
# A webhook's token may be any part of its URL but the scheme and the host.
_SCHEME_AND_HOST = re.compile(r"^\w+://([^/]*@)?[^/?]*")
# Many Apprise URLs have a token where the host would be. Unlike most hosts, it has no dot.
_SCHEME_AND_DOTTED_HOST = re.compile(r"^\w+://([^/]*@)?(?:[^/?.]*\.[^/?]*)?")
_SEPARATORS = re.compile(r"[/?&=:@\s]")
_SECRET_OPTION = re.compile(r"pass|secret|token|key|url|dsn|auth|credential", re.IGNORECASE)


class Redactor:
    """Replaces a sink's secrets in an error's text with `***`, and cuts it to one short line."""

    def __init__(self, sink: BaseSink, *more: SecretStr) -> None:
        secrets = (secret for each in (sink, *more) for secret in _secrets_in(each))
        public = _SCHEME_AND_DOTTED_HOST if isinstance(sink, NotifySink) else _SCHEME_AND_HOST
        found = {piece for secret in secrets for piece in _pieces(secret, public)}
        self._secrets = sorted(found, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return " ".join(text.split())[:_LONGEST_REASON]


def _secrets_in(value: Any) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, PluginSink):
        yield from (str(v) for name, v in value.options.items() if _SECRET_OPTION.search(name))
    elif isinstance(value, BaseModel | dict):
        for item in dict(value).values():
            yield from _secrets_in(item)


def _pieces(secret: str, public: re.Pattern[str]) -> Iterator[str]:
    if len(secret) >= _SHORTEST_SECRET:
        yield secret
    if secret.startswith(("sqlite:", "postgres", *MYSQL_PREFIXES)):
        return  # clients.sql knows which part is the password.
    for piece in _SEPARATORS.split(public.sub(r"\1", secret)):
        if len(piece) >= _SHORTEST_SECRET:
            yield from (piece, unquote(piece))
