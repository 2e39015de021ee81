"""Ending asyncio tasks for certain."""

import asyncio
from collections.abc import Collection
from typing import Any


async def cancel(tasks: Collection["asyncio.Task[Any]"], again_after_s: float = 5) -> None:
    """Again and again, for on Python 3.11 a library's `wait_for` can swallow a cancellation."""
    while running := [task for task in tasks if not task.done()]:
        for task in running:
            task.cancel()
        await asyncio.wait(running, timeout=again_after_s)
    await asyncio.gather(*tasks, return_exceptions=True)
