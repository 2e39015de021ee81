"""The health stage: reports of problems in; built-in alerts out.

It has one task for the whole installation, and needs no other, so it can tell of any of them.
"""

import time
from collections import Counter
from collections.abc import AsyncIterable, Collection

from agents.health.watchdog import Watchdog
from agents.health.worker_problems import WorkerProblems
from agents.listening import Listening
from agents.publish import send_alert, send_open_alert
from agents.runtime.app import App
from agents.runtime.task import Batch, Task
from models.kafka_record import KafkaRecord
from models.outputs import Alert
from models.problems import REPORT
from models.status import HEALTH_STAGE, HEALTH_TABLE, WORKER_STATUS
from models.system_feed import SYSTEM
from models.times import now_ms
from rules.claims import Claims
from rules.health import Health

_WORKERS = "workers"  # The scope of all that workers hold.


class _Watch:
    """What the health task knows only while it runs."""

    def __init__(self, app: App) -> None:
        config = app.shared.config
        self.workers = WorkerProblems(config.kafka.partitions, config.problems.after, now_ms())
        self.caught_up: dict[str, bool] = {}
        self.listening = Listening()


class HealthStage:
    """The agent that reads NAME.problems and NAME.workers, and publishes built-in alerts."""

    def __init__(self, app: App, watchdog: Watchdog) -> None:
        self._app = app
        self._topics = topics = app.own_topics
        self._watchdog = watchdog
        self._inputs = [topics.problems.name, topics.workers.name]
        self._health = app.state_table(HEALTH_TABLE, self._new_health, "Built-in alerts.")
        self._claims = app.state_table("claims", lambda _: Claims(), "Problems open to doubt.")
        channel = app.stage(HEALTH_STAGE, self._inputs, state=topics.health_state, quarantine=True)

        @app.agent(channel, name=HEALTH_TABLE)
        async def raise_built_in_alerts(batches: AsyncIterable[Batch]) -> None:
            """Make built-in alerts of the problems that are reported."""
            async for batch in batches:
                self._take(batch)

    def open_alerts(self) -> Counter[str]:
        """How many are open under each rule. Only the worker that runs this stage has any."""
        runners = self._app.stages[HEALTH_STAGE].runners.values()
        shares = (self._health.of(runner.task) for runner in runners if runner.task)
        return Counter(alert.rule for health in shares for alert in health.open_alerts())

    def _new_health(self, _: Task) -> Health:
        config = self._app.shared.config
        steps = [f"{name}.{step}" for name, feed in config.feeds.items() for step in feed.enrich]
        names: dict[str, Collection[str]] = {
            "sink": config.sinks,
            "lookup": [*config.lookups, *steps],
            "rule": config.rules,
            "feed": [*config.feeds, SYSTEM],
        }
        return Health(config.problems.after, names, self._app.shared.identities)

    def _take(self, batch: Batch) -> None:
        task, now = batch.task, now_ms()
        health, watch = self._health.of(task), task.local(_Watch, self._app)
        are_fresh = watch.caught_up.get(batch.topic, False)
        watch.caught_up[batch.topic] = batch.caught_up
        for record in batch.records:
            if batch.topic == self._topics.problems.name:
                health.take(self._claims.of(task).weigh(REPORT.decode(record.value or b"")), now)
            else:
                # The stamp is by the sender's clock, so it serves only to date a backlog.
                sent = now if are_fresh else min(record.timestamp, now)
                _take_worker_report(watch.workers, record, sent)
        if not batch.records and batch.topic == self._topics.problems.name:
            self._judge(health, watch, now)
        self._publish(task, health.updates, health.alerts)

    def _judge(self, health: Health, watch: _Watch, now: int) -> None:
        caught_up = all(map(watch.caught_up.get, self._inputs))
        watched_ms = watch.listening.look(int(time.monotonic() * 1000), caught_up)
        if not caught_up:
            return
        workers = watch.workers
        held = workers.problems(now)
        settled = workers.are_settled(now)
        health.hold(_WORKERS, held, now, complete=settled)
        health.tick(now, watched_ms, settled=settled)
        self._watchdog.consider(held)

    def _publish(self, task: Task, updates: list[Alert], alerts: list[Alert]) -> None:
        for alert in updates:
            send_open_alert(task, self._topics, alert)
        for alert in alerts:
            send_alert(task, self._topics, alert)
        updates.clear()
        alerts.clear()


def _take_worker_report(workers: WorkerProblems, record: KafkaRecord, sent: int) -> None:
    status = WORKER_STATUS.decode(record.value) if record.value else None
    workers.take((record.key or b"").decode(), status, sent)
