"""Which workers are alive, what they own, and how fast they work."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress

from aiokafka import TopicPartition
from msgspec import Struct

from app.dashboard.store.copies import Copy
from models.config import Config
from models.kafka_record import KafkaRecord
from models.status import (
    CORE_STAGES,
    HEALTH_STAGE,
    WORKER_SILENCE_MS,
    WORKER_STATUS,
    TaskStatus,
    WorkerStatus,
)
from models.topics import Topics
from models.versioned import UnreadableRecord

_REPORTS_KEPT = 4  # A rate is the mean over these.
_FORGOTTEN_MS = 3_600_000


class TaskId(Struct, frozen=True, order=True):
    stage: str
    partition: int


class Workers(Copy):
    """A copy of NAME.workers, with each worker's last few reports."""

    def __init__(self, config: Config) -> None:
        super().__init__(Topics(config).workers)
        self._partitions = config.kafka.partitions
        self._reports: dict[bytes, deque[bytes]] = {}

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        for record in records:
            if record.value is None:
                self._reports.pop(record.key or b"", None)
            elif record.key:
                reports = self._reports.setdefault(record.key, deque(maxlen=_REPORTS_KEPT))
                reports.append(record.value)

    def is_live(self, worker: WorkerStatus, now: int) -> bool:
        age_ms = (time.monotonic() - self.as_of) * 1000
        return now - age_ms - worker.time <= WORKER_SILENCE_MS

    def recent(self, now: int) -> list[WorkerStatus]:
        """Those that live, and those that died within the hour without saying goodbye."""
        latest = _decoded(reports[-1] for _, reports in sorted(self._reports.items()))
        return [worker for worker in latest if now - worker.time <= _FORGOTTEN_MS]

    def live(self, now: int) -> list[WorkerStatus]:
        return [worker for worker in self.recent(now) if self.is_live(worker, now)]

    def tasks(self, now: int) -> dict[TaskId, TaskStatus]:
        """While a share changes hands two workers may claim it, and the later report is right."""
        return {
            TaskId(task.stage, task.partition): task
            for worker in sorted(self.live(now), key=lambda worker: worker.time)
            for task in worker.tasks
        }

    def missing(self, now: int) -> list[TaskId]:
        """Shares that no live worker is ready to work on, whose results are therefore behind."""
        tasks = self.tasks(now)
        shares = [TaskId(s, p) for s in CORE_STAGES for p in range(self._partitions)]
        shares.append(TaskId(HEALTH_STAGE, 0))
        return [share for share in shares if share not in tasks or not tasks[share].ready]

    def counts(self, now: int) -> dict[str, int]:
        total: Counter[str] = Counter()
        for worker in self.live(now):
            total.update(worker.counts)
        return dict(sorted(total.items()))

    def rates(self, now: int) -> dict[str, float]:
        """Each count's rise in a second, over the last few reports."""
        total: dict[str, float] = {}
        for worker in self.live(now):
            reports = _decoded(self._reports.get(worker.worker.encode(), ()))
            first = next((r for r in reports if r.started == worker.started), worker)
            if (seconds := (worker.time - first.time) / 1000) > 0:
                for name, count in worker.counts.items():
                    total[name] = total.get(name, 0) + (count - first.counts.get(name, 0)) / seconds
        return {name: round(rate, 2) for name, rate in sorted(total.items())}


def _decoded(stored: Iterable[bytes]) -> list[WorkerStatus]:
    reports = []
    for value in stored:
        with suppress(UnreadableRecord):
            reports.append(WORKER_STATUS.decode(value))
    return reports
