"""Checks a request's Authorization header against a listener's `auth`. Pure."""

import base64
import hmac
from contextlib import suppress
from typing import NamedTuple

from pydantic import SecretStr

from models.config.sources import HttpAuth

CHALLENGE = {"WWW-Authenticate": 'Basic realm="headwater", charset="UTF-8"'}


class Login(NamedTuple):
    """What a sender has shown. A token has no user."""

    user: str | None
    secret: bytes

    @classmethod
    def read(cls, header: str) -> "Login":
        scheme, _, credentials = header.partition(" ")
        secret = credentials.strip().encode(errors="replace")
        if scheme.lower() == "basic":
            with suppress(ValueError):
                name, _, password = base64.b64decode(secret).partition(b":")
                return cls(name.decode(errors="replace"), password)
        return cls(None, secret)

    def is_known_to(self, auth: HttpAuth) -> bool:
        if self.user is None:
            return self.has(auth.token)
        return self.has(auth.password if self.user == auth.username else auth.users.get(self.user))

    def has(self, secret: SecretStr | None) -> bool:
        return bool(secret and hmac.compare_digest(secret.get_secret_value().encode(), self.secret))
