"""aiokafka's connection, mended for SASL sessions that end and tokens that are refused.

A broker says at each login how long the session lasts, and drops the connection at the first
request after that. So a connection is replaced in good time, by one that logs in afresh.
"""

import asyncio
import math
import time
from typing import Any

import aiokafka.conn
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.errors import SaslAuthenticationFailed

_REPLACE_AT = 0.7  # Of a session's life.


class Connection(AIOKafkaConnection):  # type: ignore[misc]
    """A connection that knows when its session is near its end."""

    replace_at = math.inf  # By the monotonic clock.

    def retire(self) -> None:
        """Close it once the requests that it carries have been answered."""
        answers = asyncio.gather(*(answer for *_, answer in self._requests), return_exceptions=True)
        answers.add_done_callback(lambda _: self.close(reason=CloseReason.IDLE_DROP))

    async def _do_sasl_handshake(self) -> None:
        began, answers = time.monotonic(), list[Any]()

        async def send_and_keep(request: Any) -> Any:
            answers.append(await AIOKafkaConnection.send(self, request))
            return answers[-1]

        self.send = send_and_keep
        try:
            await super()._do_sasl_handshake()
            # Kafka refuses a token with a challenge, which aiokafka takes for a welcome.
            if self._sasl_oauth_token_provider and (why := answers[-1].sasl_auth_bytes):
                raise SaslAuthenticationFailed(why.decode(errors="replace"))
        except SaslAuthenticationFailed:
            if self._sasl_oauth_token_provider:
                self._sasl_oauth_token_provider.note_refusal()
            raise
        finally:
            del self.send
        if life_ms := getattr(answers[-1], "session_lifetime_ms", 0):
            self.replace_at = began + _REPLACE_AT * life_ms / 1000


def mend_connections() -> None:
    """aiokafka takes no class to use."""
    aiokafka.conn.AIOKafkaConnection = Connection
