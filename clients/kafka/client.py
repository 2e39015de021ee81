"""aiokafka's connection keeper, mended for brokers that are down or say nothing.

A machine that loses power closes no connection. aiokafka would wait out a timeout for each request
to it, one after another, for minutes after Kafka had replaced it.
"""

import asyncio
import copy
import time
from contextlib import suppress
from functools import partial
from typing import Any

import aiokafka.admin.client
import aiokafka.client
from aiokafka import AIOKafkaProducer
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.cluster import ClusterMetadata
from aiokafka.conn import CloseReason
from aiokafka.errors import KafkaError, RequestTimedOutError
from aiokafka.protocol.metadata import MetadataRequest

from clients.kafka.sessions import mend_connections

_FIRST_WAIT_S = 0.25
_RECONNECT_S = 0.25
_WATCH_S = 2
_ASK_S = 10

# aiokafka has no option for this. Its every look at a missing topic would have the broker make it,
# with one partition and none of our settings.
aiokafka.client.MetadataRequest = aiokafka.admin.client.MetadataRequest = partial(
    MetadataRequest, allow_auto_topic_creation=False
)
mend_connections()


class _Client(AIOKafkaClient):  # type: ignore[misc]
    """An aiokafka client that gives up early on a broker that does not answer."""

    connecting: dict[asyncio.Timeout, int]  # The broker of each attempt.

    async def bootstrap(self) -> None:
        """Further attempts, each with the servers in a new order, start beside a slow one."""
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

    async def send(self, node_id: int, request: Any, **options: Any) -> Any:
        try:
            return await super().send(node_id, request, **options)
        except KeyError as error:
            # After a timeout aiokafka looks for the connection, which may have been retired.
            if isinstance(error.__context__, TimeoutError):
                raise RequestTimedOutError from None
            raise

    async def _get_conn(self, node_id: int, *, group: int = ConnectionGroup.DEFAULT) -> Any:
        if (connection := self._conns.get((node_id, group))) and connection.connected():
            if time.monotonic() < connection.replace_at:
                return connection
            self._conns.pop((node_id, group)).retire()
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as attempt:
                self.connecting[attempt] = node_id
                try:
                    if connection := await super()._get_conn(node_id, group=group):
                        return connection
                finally:
                    del self.connecting[attempt]
        # Every retry loop in aiokafka passes through here, and some have no pause of their own.
        await asyncio.sleep(_RECONNECT_S)
        return None

    async def _md_synchronizer(self) -> None:
        """This runs for as long as the client is open."""
        watching = asyncio.create_task(self._watch())
        try:
            await super()._md_synchronizer()
        finally:
            watching.cancel()

    async def _watch(self) -> None:
        waits: dict[object, int] = {}
        while True:
            await asyncio.sleep(_WATCH_S)
            before, waits = waits, self._waits()
            if slow := {node for wait, node in waits.items() if wait in before}:
                with suppress(KafkaError, OSError):
                    async with asyncio.timeout(_ASK_S):
                        self._abandon(await self._put_out_of_the_cluster(slow))

    def _waits(self) -> dict[object, int]:
        """Each attempt to connect and each connection's oldest request, with its broker."""
        asked = {c._requests[0][-1]: node for (node, _), c in self._conns.items() if c._requests}
        return dict([*asked.items(), *self.connecting.items()])

    async def _put_out_of_the_cluster(self, slow: set[int]) -> set[int]:
        """Asks on new connections, since ours may all be queued behind the slow ones."""
        scout = copy.copy(self)
        scout.cluster, scout._conns = ClusterMetadata(), {}
        scout._bootstrap_servers = [
            f"[{it.host}]:{it.port}" if ":" in it.host else f"{it.host}:{it.port}"
            for it in self.cluster.brokers()
        ]
        if len(scout._bootstrap_servers) < 2 and slow <= self.cluster._brokers.keys():
            return set()  # There is nobody else to ask.
        await scout.bootstrap()
        members = {it.nodeId for it in scout.cluster.brokers()}
        return slow - members if members else set()

    def _abandon(self, nodes: set[int]) -> None:
        for node in nodes:
            self.cluster._brokers.pop(node, None)
        for (node, _), connection in self._conns.items():
            if node in nodes:
                connection.close(reason=CloseReason.CONNECTION_BROKEN)
        for attempt, node in self.connecting.items():
            if node in nodes and not attempt.expired():
                attempt.reschedule(0)


def inner_client(client: Any) -> Any:
    return client.client if isinstance(client, AIOKafkaProducer) else client._client


def mend(client: Any) -> None:
    """Call it before a producer, consumer or admin client starts. None takes a class to use."""
    inner = inner_client(client)
    inner.__class__, inner.connecting = _Client, {}
