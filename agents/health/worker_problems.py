"""The problems of all the workers, as the health stage reads them from their reports. Pure."""

from collections.abc import Iterator

from models.problems import STAGE_STUCK, Problem
from models.status import CORE_STAGES, WORKER_SILENCE_MS, WorkerStatus

# A worker that is new, or has taken tasks over, needs this long to meet their trouble itself.
_SETTLE_MS = 20_000


class WorkerProblems:
    """Derives the workers' problems from the reports in NAME.workers.

    Times are Kafka's stamps on the reports, and the health task's own clock.
    """

    def __init__(self, partitions: int, after_ms: int, now: int) -> None:
        self._partitions = partitions
        self._settle_ms = min(_SETTLE_MS, 5 * after_ms)
        self._workers: dict[str, tuple[WorkerStatus, int]] = {}
        self._unsettled_at = now

    def take(self, worker: str, status: WorkerStatus | None, now: int) -> None:
        """None is a worker's goodbye."""
        before, _ = self._workers.pop(worker, (None, 0))
        if status:
            self._workers[worker] = status, now
        if _work_of(before) != _work_of(status):
            self._unsettled_at = now

    def problems(self, now: int) -> list[Problem]:
        for worker, (_, heard) in list(self._workers.items()):
            if now - heard > WORKER_SILENCE_MS:
                self.take(worker, None, now)
        own = (problem for status, _ in self._workers.values() for problem in status.problems)
        return [*self._orphans(), *own]

    def are_settled(self, now: int) -> bool:
        """Whether a problem that nobody reports is over, and not just between two workers."""
        return now - self._unsettled_at >= self._settle_ms

    def _orphans(self) -> Iterator[Problem]:
        """Partitions that no live worker has, and so none can report."""
        tasks = {(t.stage, t.partition) for s, _ in self._workers.values() for t in s.tasks}
        for stage in CORE_STAGES:
            if orphans := [n for n in range(self._partitions) if (stage, n) not in tasks]:
                yield Problem(
                    rule=STAGE_STUCK,
                    key=stage,
                    what=f"no live worker runs part of the {stage} stage",
                    remedy="restart any worker that hangs; a dead one's partitions move after "
                    "worker.session_timeout",
                    labels={"stage": stage},
                    count=len(orphans),
                    unit="partition",
                )


def _work_of(status: WorkerStatus | None) -> object:
    return status and (status.started, {(t.stage, t.partition, t.ready) for t in status.tasks})
