"""Which workers are alive, what they own, and how fast they work."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from models.status import (
    CORE_STAGES,
    HEALTH_STAGE,
    WORKER_SILENCE_MS,
    WORKER_STATUS,
    WorkerStatus,
)
from models.versioned import UnreadableRecord

REPORTS_KEPT = 4  # A rate is the mean over these.
_FORGOTTEN_MS = 3_600_000


class TaskId(Struct, frozen=True, order=True):
    """A task, by its stage and partition."""

    stage: str
    partition: int


class Workers:
    """Each worker's last few reports, oldest first, as NAME.workers had them at `as_of`."""

    def __init__(self, partitions: int, reports: Iterable[Iterable[bytes]], as_of: int) -> None:
        self.partitions, self.as_of = partitions, as_of
        self._reports = {its[-1].worker: its for its in map(_decoded, reports) if its}
        latest = (its[-1] for _, its in sorted(self._reports.items()))
        # Those that live, and those that died within the hour without saying goodbye.
        self.recent = [worker for worker in latest if as_of - worker.time <= _FORGOTTEN_MS]
        self.live = list(filter(self.is_live, self.recent))
        # While a share changes hands two workers may claim it, and the later report is right.
        self.tasks = {
            TaskId(task.stage, task.partition): task
            for worker in sorted(self.live, key=lambda worker: worker.time)
            for task in worker.tasks
        }

    def is_live(self, worker: WorkerStatus) -> bool:
        return self.as_of - worker.time <= WORKER_SILENCE_MS

    def lost(self) -> list[WorkerStatus]:
        """The dead, but for one for each worker that has started since, under whatever id."""
        starts, lost = sorted(worker.started for worker in self.live), []
        for worker in sorted(self.recent, key=lambda worker: -worker.time):
            if self.is_live(worker):
                continue
            if starts and starts[-1] > worker.time:
                starts.pop()
            else:
                lost.append(worker)
        return lost

    def missing(self) -> list[TaskId]:
        """Shares that no live worker is ready to work on, whose results are therefore behind."""
        tasks = self.tasks
        shares = [TaskId(s, p) for s in CORE_STAGES for p in range(self.partitions)]
        shares.append(TaskId(HEALTH_STAGE, 0))
        return [share for share in shares if share not in tasks or not tasks[share].ready]

    def counts(self) -> dict[str, int]:
        total: Counter[str] = Counter()
        for worker in self.live:
            total.update(worker.counts)
        return dict(sorted(total.items()))

    def rates(self) -> dict[str, float]:
        """Each count's rise in a second, over the last few reports."""
        total: dict[str, float] = {}
        for worker in self.live:
            reports = self._reports[worker.worker]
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
