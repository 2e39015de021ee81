"""Puts a time limit on the plugins' functions in a sink's `where` and templates.

Those are called on the event loop that the edge's sources, uplink and heartbeats share.
"""

from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import wraps
from typing import Any

from app.edge.alarms.problems import hanging
from clients.threads import start_thread
from models.extensions import Extensions
from models.problems import Reporter

_LIMIT_S = 2.0


def time_limited(extensions: Extensions, reporter: Reporter) -> Extensions:
    functions = {name: _limited(name, it, reporter) for name, it in extensions.functions.items()}
    return replace(extensions, functions=functions)


def _limited(name: str, function: Callable[..., Any], reporter: Reporter) -> Callable[..., Any]:
    """A call that is late gives None, and so does each later one until it has returned."""
    last: Future[Any] | None = None

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal last
        if not last or last.done():
            last = start_thread(function, *arguments)
            if wait([last], _LIMIT_S).done:
                return last.result()
        reporter.note(hanging(name, _LIMIT_S))
        return None

    return call
