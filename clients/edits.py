"""How a worker or an edge takes up an edit: it notices it, checks it, and restarts in place."""

import asyncio
import os
import sys
from abc import ABC, abstractmethod
from asyncio.subprocess import DEVNULL, PIPE
from typing import Generic, NoReturn, TypeVar

Version = TypeVar("Version")

LOOK_S = 1.0  # Between two looks at files on this machine.
_CHECK_S = 90


class EditWatcher(ABC, Generic[Version]):
    """Watches a config and its files, which together are a *version*."""

    running: Version

    async def next_edit(self) -> Version:
        """The first version that differs from the running one, stays as it is, and passes."""
        before = self.running
        while True:
            await self.pause()
            if (seen := await self.look()) is None:
                continue
            if seen == self.running:
                await self.clear_refusal()
            # An editor may be half-way through writing, and half a config is often a valid one.
            elif seen == before and self.is_due(seen):
                problem = await self.check(seen)
                if await self.look() == seen:
                    if problem is None:
                        return seen
                    await self.refuse(seen, problem)
            before = seen

    async def pause(self) -> None:
        await asyncio.sleep(LOOK_S)

    @abstractmethod
    async def look(self) -> Version | None:
        """None if it cannot be seen just now."""

    @abstractmethod
    def is_due(self, version: Version) -> bool:
        """A refused one is due again in time: what was wrong may lie elsewhere, and pass."""

    @abstractmethod
    async def check(self, version: Version) -> str | None:
        """What is wrong with it, if anything."""

    @abstractmethod
    async def refuse(self, version: Version, problem: str) -> None: ...

    @abstractmethod
    async def clear_refusal(self) -> None: ...


async def check_in_process(*arguments: str, given: bytes = b"") -> str | None:
    """Run a `headwater` command, with `given` as its input. Returns why it failed, if it did."""
    command = [sys.executable, "-P", "-m", "app", *arguments]
    try:
        child = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=DEVNULL, stderr=PIPE
        )
    except OSError as error:
        return f"no process could be started to check it: {error.strerror}"
    talk = asyncio.ensure_future(child.communicate(given))
    try:
        await asyncio.wait([talk], timeout=_CHECK_S)
    finally:
        if is_late := not talk.done():
            child.kill()
    printed = (await talk)[1].decode(errors="replace").strip()
    if not child.returncode:
        return None
    return printed or ("it did not start in time" if is_late else "it crashed, or had no memory")


def restart_in_place() -> NoReturn:
    """Run this process's command again, under the same process id."""
    sys.stdout.flush()
    sys.stderr.flush()
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
