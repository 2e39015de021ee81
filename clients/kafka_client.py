"""aiokafka's connection keeper, mended for brokers that are down or say nothing."""

import asyncio
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.client import AIOKafkaClient

_FIRST_WAIT_S = 0.25
_RECONNECT_S = 0.25


class _Client(AIOKafkaClient):  # type: ignore[misc]
    async def bootstrap(self) -> None:
        """An attempt waits out its whole timeout on a silent server, so others start beside it."""
        attempts: list[asyncio.Future[None]] = []
        wait_s = _FIRST_WAIT_S if len(self.hosts) > 1 else None
        try:
            while not (ended := [attempt for attempt in attempts if attempt.done()]):
                attempts.append(asyncio.ensure_future(super().bootstrap()))
                await asyncio.wait(attempts, timeout=wait_s, return_when=asyncio.FIRST_COMPLETED)
                wait_s = wait_s and wait_s * 1.5
            ended[0].result()
        finally:
            for attempt in attempts:
                attempt.cancel()

    async def _get_conn(self, *arguments: Any, **options: Any) -> Any:
        """Every retry loop in aiokafka passes through here, and some have no pause of their own."""
        if (connection := await super()._get_conn(*arguments, **options)) is None:
            await asyncio.sleep(_RECONNECT_S)
        return connection


def inner_client(client: Any) -> Any:
    return client.client if isinstance(client, AIOKafkaProducer) else client._client


def mend(client: Any) -> None:
    """Call it before a producer, consumer or admin client starts. None takes a class to use."""
    inner_client(client).__class__ = _Client
