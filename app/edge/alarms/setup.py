"""Decides whether an edge runs alarms of its own. One that does not loads no rule and no sink."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager

from edge.inbox import ALARM_STATE, INBOX
from edge.line import SourcePort
from edge.service import Alarms
from edge.store import Store
from models.config.loader import LoadedConfig
from models.config.local import sinks_on


def local_alarms(loaded: LoadedConfig) -> Alarms:
    """Raises ConfigError. It only compiles: nothing is opened until the edge runs."""
    project = None
    if sinks := sinks_on(loaded.config, loaded.config.edge.name):
        from app.edge.alarms.plan import compile_local

        project = compile_local(loaded, sinks)

    @asynccontextmanager
    async def opened(
        store: Store, lines: Mapping[str, SourcePort], renamed: Mapping[str, str]
    ) -> AsyncIterator[Callable[[], Awaitable[None]]]:
        # A sink that an edit has removed may have a buzzer to turn off.
        if not (project or store.spool.cursors.keys() & {ALARM_STATE, INBOX}):
            yield _nothing
            return
        from app.edge.alarms.service import LocalAlarms

        async with aclosing(LocalAlarms(loaded, project, store, lines, renamed)) as alarms:
            yield alarms.start

    return opened


async def _nothing() -> None:
    pass
