"""The sources. Each module has `async def run(source, line)`, which listens until cancelled.

A source says when it is listening with `line.up` and `line.down`, retries by itself, and
acknowledges nothing before the line has stored it. It raises UserError only for what must stop
the edge from starting, such as a port that is taken.
"""

import importlib
from collections.abc import Callable, Coroutine
from typing import Any

from edge.line import SourcePort
from edge.room import FillLimit
from models.config import Config
from models.config.sources import EdgeSource, FileSource

Runner = Callable[[Any, SourcePort], Coroutine[Any, Any, None]]


def own_sources(config: Config) -> dict[str, EdgeSource]:
    return {
        name: source
        for name, source in config.sources.items()
        if isinstance(source, EdgeSource) and source.runs_on(config.edge.name)
    }


def _share_for(source: EdgeSource) -> FillLimit:
    if source.type == "tcp":
        return FillLimit.URGENT
    if source.type == "relay":
        return FillLimit.RELAYED
    return FillLimit.LIVE if source.type in ("mqtt", "http") else FillLimit.BULK


def runner_for(source: EdgeSource) -> Runner:
    """Imported on demand, so that an edge holds only the libraries that it uses."""
    kind = source.type
    if isinstance(source, FileSource):
        kind = "tail" if source.tail else "drop"
    module = importlib.import_module(f"edge.sources.{kind}")

    async def run(source: EdgeSource, line: SourcePort) -> None:
        line.share = _share_for(source)
        await module.run(source, line)

    return run
