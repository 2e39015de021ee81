"""This worker's own health: for /healthz, /readyz, the workers topic and the `system` feed."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from importlib.metadata import version

import psutil

from agents.health import HealthStage
from agents.reference import ReferenceData
from agents.runtime.app import App
from agents.runtime.placement import placement
from agents.stuck import stuck_problems
from clients.kafka import OUTAGE
from models.problems import CONFIG_REFUSED, REPORT, Noted, Problem
from models.readings import PACK, Beat, Item, Meta
from models.status import CORE_STAGES, WORKER_STATUS, WorkerStatus
from models.system_feed import SYSTEM, system_reading
from models.times import now_ms
from rules.ruleset import RuleSet

log = logging.getLogger("headwater")

_REPORT_S = 2
_STUCK_S = 300


class Monitor:
    def __init__(
        self, app: App, rules: RuleSet, reference: ReferenceData, health: HealthStage
    ) -> None:
        self.config_problem: str | None = None
        self.open_built_in_alerts = health.open_alerts
        self._app = app
        self._rules = rules
        self._reference = reference
        self._started = now_ms()
        self._version = version("headwater")
        self._process = psutil.Process()
        self._counted: Counter[str] = Counter()

    def status(self) -> WorkerStatus:
        shared = self._app.shared
        runners = (
            runner for stage in self._app.stages.values() for runner in stage.runners.values()
        )
        return WorkerStatus(
            worker=shared.worker,
            time=now_ms(),
            started=self._started,
            version=self._version,
            config=shared.fingerprint,
            config_problem=self.config_problem,
            memory_bytes=self._process.memory_info().rss,
            tasks=[runner.status() for runner in runners],
            counts=dict(shared.totals),
            problems=self._problems(),
        )

    def unready(self) -> str | None:
        if self._app.preparing:
            return self._reference.problem or self._app.preparing
        for stage in self._app.stages.values():
            if stage.problem:
                return f"the {stage.name} stage: {stage.problem}"
            tasks = [runner.status() for runner in stage.runners.values()]
            # A sink or a user's agent may wait long for a system of its own.
            if stage.name not in CORE_STAGES and any(task.problem for task in tasks):
                continue
            for task in tasks:
                if not task.ready:
                    return f"{stage.name} task {task.partition}: {task.problem or 'restoring'}"
        return self.unhealthy()

    def unhealthy(self) -> str | None:
        """Work waits and none is done. An outage does not count: a restart would not end it."""
        for name in CORE_STAGES:
            stage = self._app.stages[name]
            for number, runner in stage.runners.items():
                if not stage.problem and runner.stuck_s() > _STUCK_S:
                    return f"{name} task {number} has made no progress for {runner.stuck_s():.0f} s"
        return None

    async def announce(self) -> None:
        while self.unready():
            await asyncio.sleep(0.1)
        conf = self._app.conf
        where = f"; its dashboard is at http://{self._app.shared.config.web.listen}/"
        log.info("worker %s is ready%s", self._app.shared.worker, where if conf.web_enabled else "")
        await self._report()

    async def keep_reporting(self) -> None:
        await self._app.prepared.wait()
        while True:
            await self._report()
            await asyncio.sleep(_REPORT_S)

    async def keep_feeding(self) -> None:
        await self._app.prepared.wait()
        interval = self._app.shared.config.edge.heartbeat
        while True:
            await asyncio.sleep((interval - now_ms() % interval) / 1000)
            with suppress(*OUTAGE):
                await self._feed(interval)

    async def sign_off(self) -> None:
        if self._app.prepared.is_set():
            with suppress(*OUTAGE):
                async with asyncio.timeout(2):
                    await self._write(None)

    def _problems(self) -> list[Problem]:
        shared = self._app.shared
        refused = [_refused(shared.worker, self.config_problem)] if self.config_problem else []
        stuck = stuck_problems(self._app.stages.values(), shared.worker)
        return [*shared.reporter.held(), *refused, *stuck]

    async def _report(self) -> None:
        reporter, topic = self._app.shared.reporter, self._app.own_topics.problems.name
        unsent = reporter.take_noted()
        try:
            await self._write(WORKER_STATUS.encode(self.status()))
            while unsent:
                report = REPORT.encode(Noted(unsent[-1]))
                await self._app.producer.send_and_wait(topic, None, report)  # type: ignore[call-arg]
                unsent.pop()
        except OUTAGE:  # The stages say what is wrong.
            for event in unsent:
                reporter.note(event)

    async def _write(self, status: bytes | None) -> None:
        topic, worker = self._app.own_topics.workers.name, self._app.shared.worker
        await self._app.producer.send_and_wait(topic, worker.encode(), status)  # type: ignore[call-arg]

    async def _feed(self, interval: int) -> None:
        status = self.status()
        totals: Counter[str] = Counter()
        for name, count in status.counts.items():
            totals[name.partition("/")[0]] += count
        more, self._counted = totals - self._counted, totals
        reading = system_reading(
            status.worker,
            Meta(status.worker, SYSTEM, status.time, status.time),
            kind="worker",
            worker=status.worker,
            memory_bytes=status.memory_bytes,
            lag=sum(task.lag for task in status.tasks),
            **{kind: more[kind] for kind in ("readings", "late", "dead")},
        )
        topic = self._app.own_topics.readings
        beat = Beat(status.worker, status.time, interval, {SYSTEM: interval})
        for placed_by, item in [(reading.key, reading), *self._rules.regroup([reading])]:
            pack: list[Item] = [beat, item] if item is reading else [item]
            partition = placement(topic.partitions)[placed_by]
            await self._app.producer.send_and_wait(topic.name, None, PACK.encode(pack), partition)  # type: ignore[call-arg]


def _refused(worker: str, why: str) -> Problem:
    return Problem(
        rule=CONFIG_REFUSED,
        key="workers",
        what=f"an edit to the config was refused, and the old one runs on: {why}",
        remedy="mend the file, or put the old one back",
        count=1,
        unit="worker",
        examples=(worker,),
        at_once=True,
    )
