"""Gathers what the status is made of: the workers' reports and the stages' state."""

import asyncio
import time
from contextlib import suppress

from app.dashboard.overview.status import Status, StatusInputs, status_of
from app.dashboard.overview.workers import TaskId, Workers
from app.dashboard.store.errors import NotReady
from app.dashboard.store.follower import ViewStore
from app.dashboard.store.tables import RouteTable, WorkerReports, built_in_alerts
from app.dashboard.store.unread import UnreadShipments
from models.outputs import Alert
from models.status import HEALTH_STAGE, ROUTE_STATUS
from rules.health import INCIDENT

_BACKLOG_S = 20


class StatusView:
    """Answers queries about the installation's health."""

    def __init__(self, store: ViewStore) -> None:
        self._config, self.identities = store.config, store.identities
        self.reports, self._routes = store.follow(WorkerReports), store.follow(RouteTable)
        self._unread = store.follow(
            lambda it: UnreadShipments(it, lambda: self._routes.table.routed)
        )
        self._incidents = store.follow(built_in_alerts)

    async def workers(self, now: int) -> Workers:
        reports = (await self.reports.read()).reports.values()
        age_ms = round((time.monotonic() - self.reports.as_of) * 1000)
        return Workers(self._config.kafka.partitions, reports, now - age_ms)

    async def status(self, now: int) -> Status:
        self.reports.ask()
        self._incidents.ask()
        routes, counted = await self._routes.read(), False
        # A long backlog is when the rest of the status matters most.
        with suppress(NotReady, TimeoutError):
            await asyncio.wait_for(self._unread.read(), _BACKLOG_S)
            counted = True
        workers = await self.workers(now)
        stored = StatusInputs(
            workers,
            list(map(ROUTE_STATUS.decode, routes.items().values())),
            self._unread.table.reports(),
            await self._open_alerts(workers.missing()),
            counted,
        )
        return status_of(self._config, self.identities, stored, now)

    async def _open_alerts(self, missing: list[TaskId]) -> list[Alert]:
        try:
            stored = (await self._incidents.read()).items().values()
        except NotReady:
            if TaskId(HEALTH_STAGE, 0) not in missing:
                raise
            return []  # No worker has made its topic yet, and the status says that none is ready.
        return list(filter(None, (INCIDENT.decode(it).alert for it in stored)))
