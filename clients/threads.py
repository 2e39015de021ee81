"""Blocking calls to servers and mounts that may never answer."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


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
