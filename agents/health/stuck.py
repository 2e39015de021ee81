"""Finds this worker's stages and tasks that have work and make no progress, or keep restarting."""

from collections.abc import Iterable, Iterator

from agents.runtime.app import STARTING
from agents.runtime.runner import TaskRunner
from agents.runtime.stage import JOINING, Shared, Stage
from clients.activity import loop_clock
from models.problems import SINK_FAILING, STAGE_STUCK, Problem

# A task is reported from then on. The health stage raises the alert if that lasts.
SUSPECT_S = 5
_SEE_LOG = "its work waits in Kafka; see the worker's log"


def stuck_problems(stages: Iterable[Stage], shared: Shared) -> Iterator[Problem]:
    # To join, or to open a task, it may have to wait for a dead worker's session to end.
    joining_s = SUSPECT_S + shared.config.worker.session_timeout / 1000
    failing = {it.labels.get("sink") for it in shared.reporter.held() if it.rule == SINK_FAILING}
    held_up = {f"sink-{sink}" for sink in failing}
    for stage in stages:
        if (failures := stage.failures[None]).go_on(loop_clock.now()):
            yield stuck(stage.name, shared.worker, f"keeps restarting: {failures.reason}", now=True)
        elif stage.problem:
            if stage.activity.still_s() > (joining_s if stage.problem == JOINING else SUSPECT_S):
                yield stuck(stage.name, shared.worker, f"cannot run: {stage.problem}")
        else:
            # A task that waits for its sink has a problem of its own, which is `sink_failing`.
            for runner in stage.runners.values():
                waits = stage.name in held_up or (runner.task and runner.task.problem)
                # It stood still a little before its attempt began, which is not yet called hung.
                may_hang = stage.may_wait and runner.activity.still_s() <= 2 * SUSPECT_S
                if not ((waits or may_hang) and runner.agent):
                    yield from _of_task(stage.name, shared.worker, runner, joining_s)


def _of_task(stage: str, worker: str, runner: TaskRunner, joining_s: float) -> Iterator[Problem]:
    status, still_s = runner.status(), runner.activity.still_s()
    if fatal := runner.fatal:
        where = f"offset {fatal.offset} of {fatal.topic} partition {fatal.partition}"
        remedy = "look in its log for a plugin that crashes it, or for a lack of memory"
        what = f"cannot get past {where}: its worker has ended there again and again"
        yield stuck(stage, worker, what, remedy, tasks=1, now=True)
    elif runner.failures.go_on(loop_clock.now()):
        yield stuck(stage, worker, f"keeps restarting: {runner.failures.reason}", tasks=1, now=True)
    elif runner.agent and still_s > SUSPECT_S:
        what = f"makes no progress: the agent {runner.agent} has not finished what it was given"
        remedy = "its work waits in Kafka; mend what the agent waits for, or restart the worker"
        yield stuck(stage, worker, what, remedy, tasks=1)
    elif still_s > (SUSPECT_S if status.ready else joining_s):
        why = (
            status.problem or f"Kafka does not {'serve' if status.ready else 'let it open'} a task"
        )
        yield stuck(stage, worker, f"makes no progress: {why}", tasks=1)


def stuck(
    stage: str, worker: str, what: str, remedy: str = _SEE_LOG, *, tasks: int = 0, now: bool = False
) -> Problem:
    """With `now`, it is known to have lasted long enough already."""
    return Problem(
        rule=STAGE_STUCK,
        key=stage,
        what=f"the {stage} stage {what}",
        remedy=remedy,
        labels={"stage": stage},
        count=tasks,
        unit="task",
        examples=(f"on {worker}",),
        at_once=now,
    )


def cannot_start(worker: str, reason: str) -> Iterator[Problem]:
    if reason != STARTING:
        yield Problem(
            rule=STAGE_STUCK,
            key="workers",
            cause="starting",
            what=f"a worker cannot start: {reason}",
            remedy="it starts by itself once that is mended",
            count=1,
            unit="worker",
            examples=(worker,),
        )
