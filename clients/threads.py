"""Threads: for calls that may never answer, and for work that must go on while the loop is held."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from clients.activity import advance

T = TypeVar("T")
P = ParamSpec("P")


async def in_own_thread(function: Callable[..., T], *arguments: Any) -> T:
    """If this is cancelled, the call runs on unseen.

    `asyncio.to_thread` has a few threads for the whole process, which waits for them at its end.
    There, calls that hang would hold up every other sink and source, and a stop.
    """
    return await asyncio.wrap_future(start_thread(function, *arguments))


def start_thread(function: Callable[..., T], *arguments: Any) -> Future[T]:
    """By itself, this is for tidying up that nobody waits for."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def call() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return outcome


async def until_done(call: Future[Any]) -> None:
    """Wait for an executor. To be queued counts as progress: the call in front is the stuck one."""
    waiting = asyncio.wrap_future(call)
    try:
        while not (await asyncio.wait([waiting], timeout=1))[0]:
            if not call.running():
                advance()
    finally:
        waiting.cancel()
    advance()


def on_side_loop(
    function: Callable[P, Coroutine[Any, Any, T]],
) -> Callable[P, Coroutine[Any, Any, T]]:
    """Makes a coroutine function run on a second event loop, which user code never holds."""

    @wraps(function)
    async def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        running = asyncio.run_coroutine_threadsafe(function(*arguments, **keywords), _side_loop())
        return await asyncio.wrap_future(running)

    return call


@cache
def _side_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    start_thread(loop.run_forever)
    return loop
