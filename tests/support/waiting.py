"""Waiting for a condition. The deadline is for a loaded machine; a passing test never meets it."""

import asyncio
import inspect
import time

TIMEOUT_S = 120
_NOT_YET = AssertionError, LookupError, OSError


def wait_for(condition, what="", timeout=TIMEOUT_S):
    """Return `condition()` once true. A failed assertion, lookup or request means not yet."""
    for pause in _pauses(timeout):
        try:
            if last := condition():
                return last
        except _NOT_YET as error:
            last = error
        time.sleep(pause)
    raise _gave_up(condition, what, last)


def wait_until_equal(find, expected, what=""):
    """Wait until `find()` gives `expected`. A failure shows what it gave instead."""

    def is_equal():
        found = find()
        assert found == expected, f"{found!r}, and not {expected!r}"
        return True

    wait_for(is_equal, what or getattr(find, "__qualname__", ""))


async def eventually(condition, what="", timeout=TIMEOUT_S):
    """`wait_for`, for async tests. The condition may be async too."""
    for pause in _pauses(timeout):
        try:
            last = condition()
            if last := await last if inspect.isawaitable(last) else last:
                return last
        except _NOT_YET as error:
            last = error
        await asyncio.sleep(pause)
    raise _gave_up(condition, what, last)


def _pauses(timeout):
    deadline, pause = time.monotonic() + timeout, 0.01
    while time.monotonic() < deadline:
        yield pause
        pause = min(0.25, pause * 1.5)


def _gave_up(condition, what, last):
    what = what or getattr(condition, "__qualname__", "a condition")
    return AssertionError(f"gave up waiting for {what}; last seen: {last!r}")
