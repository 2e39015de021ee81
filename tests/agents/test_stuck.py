"""What counts as restarting, as standing still and as failing, with no Kafka."""

import asyncio
import time

import pytest
from aiokafka import TopicPartition

from agents.health.plugin_failures import PluginFailures
from agents.runtime.restarts import Attempts, Failures
from clients.activity import Activity, loop_clock, patience
from models.expressions.plugins import Calls

RAW = TopicPartition("raw", 0)


def failing_at(seconds, *, works_between):
    failures = Failures(after_s=60)
    for second in seconds:
        failures.note_failure("broken", second)
        if works_between:
            failures.note_work()
    return failures


@pytest.mark.parametrize(
    ("seconds", "works_between", "stuck"),
    [
        (range(0, 70, 5), True, True),
        (range(0, 1000, 200), False, True),
        (range(0, 1000, 200), True, False),
        (range(10), True, False),
        ([0, 59, 70], False, False),
    ],
)
def test_only_many_failures_that_last_are_restarting(seconds, works_between, stuck):
    assert failing_at(seconds, works_between=works_between).go_on(seconds[-1] + 1) == stuck


def test_restarting_ends_after_work_and_calm():
    failures = failing_at(range(0, 70, 5), works_between=False)
    assert failures.go_on(500)
    failures.note_work()
    assert failures.go_on(100)
    assert not failures.go_on(130)


@pytest.mark.parametrize(
    ("starts", "fatal"),
    [
        ([(7, 1), (7, 2), (7, 3), (7, 4)], True),
        ([(7, 1), (7, 2), (7, 3), (8, 4)], False),
        ([(7, 1)] * 9, False),
    ],
)
def test_an_offset_is_fatal_once_three_workers_have_ended_at_it(starts, fatal):
    stored = {}
    for offset, process in starts:
        attempts = Attempts()
        attempts.restore(stored)
        attempts.begin({RAW: offset}, process, now=1000)
        stored |= dict(attempts.changes())

    assert bool(attempts.fatal(after_ms=60_000, now=61_000)) == fatal
    assert not attempts.fatal(after_ms=60_000, now=2000)


def test_a_wait_behind_another_task_is_not_standing_still(monkeypatch):
    now = 0
    monkeypatch.setattr(loop_clock, "now", lambda: now)
    activity, now = Activity(), 2
    with activity.queuing():
        now = 100
        assert activity.still_s() == 0
    assert activity.still_s() == 2


async def test_a_stall_of_our_own_is_no_timeout_but_a_wait_is():
    ticking = asyncio.create_task(loop_clock.run())
    await asyncio.sleep(0)
    async with patience(2):
        time.sleep(2.2)
        await asyncio.sleep(0.001)
    with pytest.raises(TimeoutError):
        async with patience(0.01):
            await asyncio.Event().wait()
    ticking.cancel()


def test_a_functions_stray_failures_are_told_only_once_they_go_on():
    calls = Calls()
    failures = PluginFailures(calls, after_ms=60_000)

    def fail(now):
        calls.failures["f"] += 1
        calls.causes["f"] = "ValueError"
        return [problem.count for problem in failures.take(now)]

    assert [fail(now) for now in (1, 2, 3, 70_000, 80_000)] == [[], [], [], [4], [1]]
    assert fail(10**8) == []
