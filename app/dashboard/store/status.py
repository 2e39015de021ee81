"""Reads from Kafka what the status is made of."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from aiokafka import TopicPartition

from agents.runtime.task import OFFSETS, OFFSETS_KEY
from app.dashboard.status import Status, Stored, status_of
from app.dashboard.store.copies import LatestPieces, LatestValues
from app.dashboard.store.mirror import Mirror
from app.dashboard.store.requests import NotReady
from app.dashboard.store.unread import Unread
from app.dashboard.store.workers import Reports
from app.dashboard.workers import TaskId
from clients.kafka.reader import Offsets
from models.config import Config
from models.identities import Identities
from models.kafka_record import KafkaRecord
from models.outputs import Alert
from models.status import (
    HEALTH_STAGE,
    HEALTH_TABLE,
    ROUTE_STATUS,
    STATUS_PREFIX,
)
from models.topics import Topics
from rules.health import INCIDENT


class _Routes(LatestPieces):
    """The route tasks' ledgers, and how far into their input those go."""

    def __init__(self, config: Config) -> None:
        super().__init__(Topics(config).route_state)
        self.routed: Offsets = {}

    def admit(self, key: bytes) -> bool:
        return key.startswith(STATUS_PREFIX)

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        super().take(tp, records)
        if stored := next((r.value for r in reversed(records) if r.key == OFFSETS_KEY), None):
            self.routed |= {TopicPartition(t, n): at for t, n, at in OFFSETS.decode(stored)}


class _Incidents(LatestValues):
    """The health stage's table."""

    def __init__(self, config: Config) -> None:
        super().__init__(Topics(config).health_state)

    def admit(self, key: bytes) -> bool:
        return key.startswith(f"{HEALTH_TABLE}/".encode())

    def open_alerts(self) -> list[Alert]:
        alerts = (INCIDENT.decode(stored).alert for stored in self.values.values())
        return list(filter(None, alerts))


class StatusView:
    """Builds the `Status` from mirrors of the workers' reports and the stages' state."""

    def __init__(self, config: Config, identities: Identities) -> None:
        self._config, self.identities = config, identities
        self.workers = Mirror(config.kafka, partial(Reports, config))
        self._routes = routes = Mirror(config.kafka, partial(_Routes, config))
        self._unread = Mirror(config.kafka, lambda: Unread(config, lambda: routes.copy.routed))
        self._incidents = Mirror(config.kafka, partial(_Incidents, config))
        self.mirrors: list[Mirror[Any]] = [self.workers, routes, self._unread, self._incidents]

    async def status(self, now: int) -> Status:
        self.workers.ask()
        self._incidents.ask()
        routes, counted = await self._routes.read(), False
        reports = await self.workers.read()
        with suppress(NotReady):  # A long backlog is when the rest of the status matters most.
            await self._unread.read()
            counted = True
        workers = reports.workers(now)
        stored = Stored(
            workers,
            [ROUTE_STATUS.decode(value) for value in routes.values.values()],
            self._unread.copy.reports(),
            await self._open_alerts(workers.missing()),
            counted,
        )
        return status_of(self._config, self.identities, stored, now)

    async def _open_alerts(self, missing: list[TaskId]) -> list[Alert]:
        try:
            return (await self._incidents.read()).open_alerts()
        except NotReady:
            if TaskId(HEALTH_STAGE, 0) not in missing:
                raise
            return []  # No worker has made its topic yet, and the status says that none is ready.
