"""The tokens for SASL OAUTHBEARER: from an OIDC provider, or signed with AWS's credentials."""

import base64
import json
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote_plus

from aiokafka.abc import AbstractTokenProvider

from clients.threads import in_own_thread, start_thread
from clients.tls import tls_context
from models.config.system import KafkaAuth
from models.extras import require, require_installed

_RENEW_AT, _SPENT_AT = 0.5, 0.9  # Of a token's life.
_REST_S = 2  # After a failure. Each connection would otherwise ask, and some providers charge.
_TIMEOUT_S = 10
_UNKNOWN_LIFE_S = 300
_SIGNATURE_LIFE_S = 120  # It lasts longer, but the temporary credentials behind it may not.
_SIGNER = "aws_msk_iam_sasl_signer"


class NoToken(OSError):
    """No token could be had. The message names the cause and the way out."""


class Token(NamedTuple):
    """A bearer token, and how many seconds it lasts."""

    text: str
    life_s: float


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Keeps one token fresh for all of a process's connections, on whichever thread they are.

    From half its life on, it is renewed in the background, so a short outage of the provider does
    no harm.
    """

    def __init__(
        self,
        fetch: Callable[[], Token],
        extensions: dict[str, str],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._fetch, self._extensions, self._clock = fetch, extensions, clock
        self._fetching = threading.Lock()
        self._held = Token("", 0), -math.inf  # With when it was asked for.
        self._failure, self._failed_at = "", -math.inf

    def extensions(self) -> dict[str, str]:
        return self._extensions

    async def token(self) -> str:
        if self._is_past(_SPENT_AT):
            await in_own_thread(self._renew)
            if self._is_past(1):
                raise NoToken(self._failure or "its token expired at once; check the provider")
        elif self._is_past(_RENEW_AT) and not self._fetching.locked():
            start_thread(self._renew)
        return self._held[0].text

    def note_refusal(self) -> None:
        """The provider may have changed its keys, or this machine may have slept."""
        token, asked_at = self._held
        self._held = token._replace(life_s=min(token.life_s, 5 * _REST_S)), asked_at

    def _is_past(self, share: float) -> bool:
        token, asked_at = self._held
        return self._clock() >= asked_at + share * token.life_s

    def _renew(self) -> None:
        with self._fetching:
            if self._is_past(_RENEW_AT) and (now := self._clock()) >= self._failed_at + _REST_S:
                try:
                    self._held, self._failure = (self._fetch(), now), ""
                except NoToken as error:
                    self._failure, self._failed_at = str(error), self._clock()


_PROVIDERS: list[tuple[KafkaAuth, Tokens]] = []


def tokens_for(auth: KafkaAuth) -> Tokens:
    """The same for equal settings, since a process makes many clients."""
    for known, tokens in _PROVIDERS:
        if known == auth:
            return tokens
    fetch = _Signer(auth) if auth.mechanism == "AWS_MSK_IAM" else _ClientCredentials(auth)
    _PROVIDERS.append((auth, tokens := Tokens(fetch, auth.extensions)))
    return tokens


class _ClientCredentials:
    """Asks a token endpoint, with OAuth's client credentials grant."""

    def __init__(self, auth: KafkaAuth) -> None:
        assert auth.token_url and auth.client_id and auth.client_secret
        self._url = auth.token_url.get_secret_value()
        self._id, self._secret = auth.client_id, auth.client_secret.get_secret_value()
        self._verify = tls_context(auth.tls) if auth.tls else True
        asked = {"grant_type": "client_credentials", "scope": auth.scope, "audience": auth.audience}
        self._form = {name: value for name, value in asked.items() if value}

    def __call__(self) -> Token:
        import httpx

        login = quote_plus(self._id), quote_plus(self._secret)
        is_tls = self._url.lower().startswith("https:")  # Else a proxy would see the secret.
        try:
            with httpx.Client(verify=self._verify, timeout=_TIMEOUT_S, trust_env=is_tls) as client:
                answer = client.post(self._url, data=self._form, auth=login)
                if answer.status_code in (400, 401):  # Some take the login only in the form.
                    form = self._form | {"client_id": self._id, "client_secret": self._secret}
                    answer = client.post(self._url, data=form)
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise NoToken(
                f"the token endpoint cannot be reached ({str(error) or 'no answer'}); "
                "check kafka.auth.token_url and kafka.auth.tls"
            ) from None
        said = _json_object(answer.content)
        if answer.is_success and isinstance(text := said.get("access_token"), str) and text:
            return Token(text, _life_s(said.get("expires_in"), text))
        why = ": ".join(str(said[it]) for it in ("error", "error_description") if it in said)
        why = " ".join(why.replace(self._secret, "***").split())[:300] or "no token"
        raise NoToken(
            f"the token endpoint answered {answer.status_code} ({why}) for the client "
            f"{self._id!r}; check kafka.auth"
        )


class _Signer:
    """Signs a token for Amazon MSK, with the credentials that AWS's own tools would use."""

    def __init__(self, auth: KafkaAuth) -> None:
        require_installed(_SIGNER, "msk")
        self._region = auth.region

    def __call__(self) -> Token:
        signer = require(f"{_SIGNER}.MSKAuthTokenProvider", "msk")
        try:
            return Token(signer.generate_auth_token(self._region)[0], _SIGNATURE_LIFE_S)
        except Exception as error:  # It finds no credentials by an AttributeError.
            why = "there are none" if isinstance(error, AttributeError) else error
            raise NoToken(
                f"AWS's credentials cannot be used ({why}); give this machine a role, or set "
                "AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            ) from None


def _life_s(expires_in: Any, token: str) -> float:
    """Never by this machine's clock, which on an edge may be wrong."""
    with suppress(TypeError, ValueError):
        if 0 < (life_s := float(expires_in)) < math.inf:
            return life_s
    with suppress(LookupError, TypeError, ValueError):
        claims = _json_object(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return float(claims["exp"] - claims["iat"])
    return _UNKNOWN_LIFE_S


def _json_object(content: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(content), dict):
            return found
    return {}
