"""The dead letters and problems of what plugins' agents could not do."""

from typing import Any

from agents.publish import send_dead
from agents.runtime.task import Task
from models.outputs import Dead, stable_id
from models.problems import DATA_LOST, DEAD_LETTERS, RULE_FAILED, Problem
from models.raw import MAX_PAYLOAD_BYTES
from models.topics import Topics


def give_up(
    task: Task, topics: Topics, problem: Problem, reason: str, payload: bytes, *place: Any
) -> None:
    """Writes a dead letter. Its `place` tells it from others with the same payload."""
    id_ = stable_id(problem.key, *place, payload)
    letter = Dead(source=problem.key, reason=reason, payload=payload[:MAX_PAYLOAD_BYTES], id=id_)
    send_dead(task, topics, letter)
    task.reporter.note(problem)


def failed_event(agent: str, error: BaseException) -> Problem:
    """Only the error's kind is told, since its text may hold a plugin's secret."""
    what = f"the agent {agent} fails on events, which become dead letters"
    remedy = "`headwater dead` shows why; mend the plugin"
    return _dead_letters(agent, "", what, remedy, type(error).__name__)


def late_event(agent: str, table: str) -> Problem:
    what = f"the agent {agent} gets events whose windows have closed, and which are not counted"
    remedy = "`headwater dead` has them; give the table a longer `expires`"
    return _dead_letters(agent, "late", what, remedy, f"the table {table}")


def stranded_event(agent: str) -> Problem:
    what = f"the agent {agent} was removed or given another topic while `take` held events"
    return _dead_letters(agent, "edited", what, "`headwater dead` has them")


def failed_window(table: str, error: BaseException) -> Problem:
    return Problem(
        rule=DATA_LOST,
        key=f"agent:{table}.on_window_close",
        what=f"on_window_close of the table {table} fails, so windows become dead letters",
        remedy="`headwater dead` has their values and says why; mend the plugin",
        labels={"table": table},
        count=1,
        unit="window",
        examples=(type(error).__name__,),
    )


def unread_topic(topic: str) -> Problem:
    return Problem(
        rule=DATA_LOST,
        key=topic,
        cause="no longer read",
        what=f"{topic} holds events of a group_by that has been renamed or removed",
        remedy="put the agent and its group_by back under their old names until they are read",
    )


def failed_call(function: str, error: BaseException) -> Problem:
    return Problem(
        rule=RULE_FAILED,
        key=f"{function}()",
        what=f"the plugin's task, timer or callback {function}() fails",
        remedy="mend it; the worker's log has the error",
        labels={"function": function},
        count=1,
        unit="call",
        examples=(type(error).__name__,),
    )


def _dead_letters(agent: str, cause: str, what: str, remedy: str, *examples: str) -> Problem:
    return Problem(
        rule=DEAD_LETTERS,
        key=f"agent:{agent}",
        cause=cause,
        what=what,
        remedy=remedy,
        labels={"agent": agent},
        count=1,
        unit="event",
        examples=examples,
    )
