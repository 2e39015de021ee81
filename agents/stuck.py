"""Finds this worker's stages and tasks that have work and make no progress."""

from collections.abc import Iterable, Iterator

from agents.runtime.stage import Stage
from models.problems import STAGE_STUCK, Problem

# A task is reported from then on. The health stage raises the alert if that lasts.
_SUSPECT_S = 5


def stuck_problems(stages: Iterable[Stage], worker: str) -> Iterator[Problem]:
    for stage in stages:
        if stage.problem:
            yield _stuck(stage, worker, f"cannot run: {stage.problem}", 0)
            continue
        for runner in stage.runners.values():
            # A task that waits for its sink has a problem of its own, which is `sink_failing`.
            if runner.stuck_s() > _SUSPECT_S and not (runner.task and runner.task.problem):
                why = runner.status().problem or "its agent has not finished a batch"
                yield _stuck(stage, worker, f"makes no progress: {why}", 1)


def _stuck(stage: Stage, worker: str, what: str, tasks: int) -> Problem:
    return Problem(
        rule=STAGE_STUCK,
        key=stage.name,
        what=f"the {stage.name} stage {what}",
        remedy="its work waits in Kafka; see the worker's log",
        labels={"stage": stage.name},
        count=tasks,
        unit="task",
        examples=(f"on {worker}",),
    )
