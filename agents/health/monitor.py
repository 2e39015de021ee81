"""This worker's own health: for /healthz, /readyz, the workers topic and the `system` feed."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.metadata import version

import psutil

from agents.health.peers import Peers
from agents.health.plugin_failures import PluginFailures
from agents.health.stage import HealthStage
from agents.health.stuck import cannot_start, stuck_problems
from agents.publish_readings import spread
from agents.runtime.app import App
from agents.runtime.failures import describe
from agents.runtime.placement import placement
from clients.activity import loop_clock
from clients.kafka import OUTAGE
from clients.retries import Trouble
from models.expressions.plugins import calls
from models.faults import UserError
from models.packs import Pack
from models.problems import CONFIG_REFUSED, REPORT, Identity, Noted, Problem
from models.readings import Beat, Meta
from models.status import CORE_STAGES, HEALTH_STAGE, WORKER_STATUS, EdgeStatus, WorkerStatus
from models.stored_packs import PACK, PACK_VERSION
from models.system_feed import SYSTEM, system_reading
from models.times import now_ms
from rules.ruleset import RuleSet

log = logging.getLogger("headwater")

_REPORT_S = 2
_SLOW_REPORT_S = 4  # One that takes longer has met an outage.
_RECOVERY_S = 20  # After an outage, the tasks need this long to find that it is over.
_UNHEALTHY_AFTERS, _UNHEALTHY_S = 5, 20  # So many times `problems.after`, and at least so long.


class Monitor:
    """Builds this worker's status, publishes it to NAME.workers, and answers health checks."""

    def __init__(self, app: App, rules: RuleSet, health: HealthStage, peers: Peers) -> None:
        self.config_problem: str | None = None
        self.open_built_in_alerts = health.open_alerts
        self.edges: Callable[[], list[EdgeStatus]] = list
        self._app = app
        self._rules = rules
        self._peers = peers
        self._plugin_failures = PluginFailures(calls, app.shared.config.problems.after)
        self._trouble = Trouble("this worker's reports", "they reach Kafka again")
        self._recovering_until = 0.0
        self._reported: set[Identity] = set()
        self._version = version("headwater")
        self._process = psutil.Process()
        self._counted: Counter[str] = Counter()
        self._dead: dict[str, tuple[int, int]] = {}  # By source: its letters, and when they rose.

    def status(self) -> WorkerStatus:
        shared = self._app.shared
        runners = (
            runner for stage in self._app.stages.values() for runner in stage.runners.values()
        )
        return WorkerStatus(
            worker=shared.worker,
            time=now_ms(),
            started=shared.started,
            version=self._version,
            config=shared.fingerprint,
            config_problem=self.config_problem,
            memory_bytes=self._process.memory_info().rss,
            tasks=[runner.status() for runner in runners],
            counts=dict(shared.totals),
            problems=self._problems(),
            variables=self._peers.variables,
            accepted=dict(shared.accepted),
            pack_version=PACK_VERSION,
            last_dead={source: time for source, (_, time) in self._dead.items()},
        )

    def unready(self) -> str | None:
        if self._app.preparing:
            return self._app.preparing
        if refusal := self._peers.refusal():
            return refusal.message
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
        return self._stuck(CORE_STAGES)

    def unhealthy(self) -> str | None:
        """Work waits and none is done. An outage does not count: a restart would not end it."""
        return self._stuck([*CORE_STAGES, HEALTH_STAGE, "plugins"])

    def _stuck(self, stages: Iterable[str]) -> str | None:
        limit_s = max(
            _UNHEALTHY_S, _UNHEALTHY_AFTERS * self._app.shared.config.problems.after / 1000
        )
        if self._is_recovering():
            return None
        for stage in filter(None, map(self._app.stages.get, stages)):
            for number, runner in () if stage.problem else stage.runners.items():
                if (still_s := runner.activity.still_s()) > limit_s:
                    return f"{stage.name} task {number} has made no progress for {still_s:.0f} s"
                if runner.failures.go_on(loop_clock.now(), limit_s):
                    return f"{stage.name} task {number} keeps restarting"
        return None

    def _is_recovering(self) -> bool:
        return loop_clock.now() < self._recovering_until

    async def announce(self) -> None:
        while self.unready():
            await asyncio.sleep(0.1)
        conf = self._app.conf
        where = f"; its dashboard is at http://{self._app.shared.config.web.listen}/"
        log.info("worker %s is ready%s", self._app.shared.worker, where if conf.web_enabled else "")
        await self._report()

    async def keep_reporting(self) -> None:
        await self._app.has_topics.wait()
        while True:
            await self._report()
            await asyncio.sleep(_REPORT_S)

    async def keep_feeding(self) -> None:
        await self._app.prepared.wait()
        interval = self._app.shared.config.edge.heartbeat
        while True:
            await asyncio.sleep((interval - now_ms() % interval) / 1000)
            with suppress(*OUTAGE, UserError):
                await self._app.shared.confirm_layout()
                await self._feed(interval)

    async def sign_off(self) -> None:
        if self._app.has_topics.is_set():
            with suppress(*OUTAGE):
                async with asyncio.timeout(2):
                    await self._write(None)

    def _problems(self) -> list[Problem]:
        shared = self._app.shared
        refused = [_refused(shared.worker, self.config_problem)] if self.config_problem else []
        return [*shared.reporter.held(), *refused, *self._hindrances()]

    def _hindrances(self) -> list[Problem]:
        app = self._app
        if app.preparing:
            return list(cannot_start(app.shared.worker, app.preparing))
        if refusal := self._peers.refusal():
            return [refusal]
        stuck = stuck_problems(app.stages.values(), app.shared)
        return [it for it in stuck if it.identity in self._reported or not self._is_recovering()]

    async def _report(self) -> None:
        reporter, topic = self._app.shared.reporter, self._app.own_topics.problems.name
        unsent = [*reporter.take_noted(), *self._plugin_failures.take(now_ms())]
        self._note_dead_letters()
        status, began = self.status(), loop_clock.now()
        try:
            await self._write(WORKER_STATUS.encode(status))
            self._reported = {problem.identity for problem in status.problems}
            while unsent:
                report = REPORT.encode(Noted(unsent[-1]))
                await self._app.producer.send_and_wait(topic, None, report, 0)  # type: ignore[call-arg]
                unsent.pop()
            self._trouble.clear()
        except OUTAGE as error:  # If only this fails, the health stage misses the worker.
            self._trouble.set(describe(error))
            for event in unsent:
                reporter.note(event)
        if self._trouble.problem or loop_clock.now() - began > _SLOW_REPORT_S:
            self._recovering_until = loop_clock.now() + _RECOVERY_S

    def _note_dead_letters(self) -> None:
        for name, count in self._app.shared.totals.items():
            kind, _, source = name.partition("/")
            if kind == "dead" and count > self._dead.get(source, (0, 0))[0]:
                self._dead = self._dead | {source: (count, now_ms())}  # A thread may be reading.

    async def _write(self, status: bytes | None) -> None:
        topic, worker = self._app.own_topics.workers.name, self._app.shared.worker
        await self._app.producer.send_and_wait(topic, worker.encode(), status, 0)  # type: ignore[call-arg]

    async def _feed(self, interval: int) -> None:
        status = self.status()
        totals: Counter[str] = Counter()
        for name, count in status.counts.items():
            totals[name.partition("/")[0]] += count
        more = totals - self._counted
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
        own = placement(topic.partitions)[reading.key]
        for partition, blocks in spread(
            Pack.placed([(1, reading)]), self._rules, topic.partitions
        ).items():
            pack = Pack(blocks, [(0, beat)] if partition == own else [])
            stored = PACK.encode(pack, self._app.shared.pack_version)
            await self._app.producer.send_and_wait(topic.name, None, stored, partition)  # type: ignore[call-arg]
        self._counted = totals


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
