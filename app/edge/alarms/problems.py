"""The problems of an edge's own alarms, in the words in which its heartbeats carry them. Pure."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from agents.sinks.interface import Event
from models.problems import (
    DATA_LOST,
    MAX_EXAMPLES,
    RULE_BLIND,
    RULE_FAILED,
    RULE_OVERFLOW,
    SINK_FAILING,
    STAGE_STUCK,
    Problem,
)

_SEE_LOG = "see the edge's log"


def at_edge(problem: Problem, edge: str) -> Problem:
    """What fails on one edge is an alert of its own. A cause that all share stays one alert."""
    what, remedy = f"on edge {edge}, {problem.what}", problem.remedy
    remedy = remedy.replace("wait in Kafka", "wait there").replace("worker's log", "edge's log")
    if problem.rule in (SINK_FAILING, DATA_LOST, STAGE_STUCK, RULE_FAILED):
        return replace(problem, key=f"{edge}/{problem.key}", what=what, remedy=remedy)
    return replace(problem, what=what, remedy=remedy)


def undelivered(sink: str, events: Sequence[Event], cause: str, why: str, remedy: str) -> Problem:
    return Problem(
        rule=DATA_LOST,
        key=sink,
        cause=cause,
        what=f"sink {sink} has dropped records {why}",
        remedy=remedy,
        labels={"sink": sink},
        count=len(events),
        unit="record",
        examples=tuple(event.key for event in events[:MAX_EXAMPLES]),
    )


def unjudged(counts: Counter[str]) -> Problem:
    return Problem(
        rule=DATA_LOST,
        key="alarms",
        cause="unjudged",
        what="the local rules fell so far behind that messages passed them by",
        remedy="make their feeds and functions faster; the workers still judge those messages",
        count=counts.total(),
        examples=tuple(counts),
    )


def unknown_schema(feed: str) -> Problem:
    return Problem(
        rule=DATA_LOST,
        key=feed,
        cause="schema",
        what=f"the local rules miss messages of the feed {feed}, whose schema's id is not listed",
        remedy="add it to the format's `schemas`, as an edge does not ask the registry",
        labels={"feed": feed},
    )


def stuck() -> Problem:
    return Problem(
        rule=STAGE_STUCK,
        key="alarms",
        what="the local rules have work and make no progress, so no local alarm can sound",
        remedy="look for a plugin's function or a model that hangs, and restart the edge",
    )


def hanging(function: str, limit_s: float) -> Problem:
    return Problem(
        rule=RULE_FAILED,
        key=f"{function}()",
        cause="hanging",
        what=f"the plugin function {function}() takes over {limit_s:g} s, so a sink gets None",
        remedy="mend it, and restart the edge",
        labels={"function": function},
        count=1,
        unit="call",
    )


def failed(part: str, error: Exception, messages: int = 0) -> Problem:
    """Without the error's own text, which may hold a secret."""
    return Problem(
        rule=RULE_FAILED,
        key="alarms",
        cause=part,
        what=f"{part} failed with {type(error).__name__}",
        remedy=_SEE_LOG,
        count=messages,
    )


def crowding(size: int) -> Problem:
    return Problem(
        rule=RULE_OVERFLOW,
        key="local alarms",
        what=f"the local rules and sinks take {size / 1e6:,.1f} MB, over half of the spool",
        remedy="raise edge.spool.max_size, or give the rules a `forget_after`",
    )


def from_engine(problem: Problem) -> Problem:
    """Without the readings' times, or a count of keys that the workers count too."""
    is_shared = problem.rule in (RULE_BLIND, RULE_OVERFLOW)
    return replace(problem, count=0 if is_shared else problem.count, since=0, last=0)
