"""All that a plugin imports: `from app.plugin import app, format, function, sink`."""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from app.plugin_loading.loader import faust_app, last_loaded, loading
from models.extensions import Extensions
from models.faults import UserError

if TYPE_CHECKING:
    from agents.sinks.interface import Event, Refused, Sink, Unavailable
    from app.worker.faust_app import HeadwaterApp

    app: HeadwaterApp

__all__ = ["Event", "Refused", "Sink", "Unavailable", "app", "format", "function", "sink"]

T = TypeVar("T", bound=Callable[..., Any])

# What plugins add when Python imports them directly, as the user's own unit tests do.
_imported = Extensions()


class _Register:
    """The decorator that registers a plugin's function, format or sink.

    The config knows the thing by its own name, or by the one given.
    """

    def __init__(self, kind: str) -> None:
        self._kind = kind

    @overload
    def __call__(self, target: str) -> Callable[[T], T]: ...
    @overload
    def __call__(self, target: T) -> T: ...
    def __call__(self, target: Any) -> Any:
        if isinstance(target, str):
            return lambda added: self._add(target, added)
        return self._add(target.__name__, target)

    def _add(self, name: str, added: T) -> T:
        context = loading.get(None)
        known = getattr(context[1] if context else _imported, self._kind)
        if context and name in known:
            raise UserError(f"two {self._kind} are named {name!r}; rename one")
        known[name] = added
        return added


function = _Register("functions")
format = _Register("formats")
sink = _Register("sinks")


def __getattr__(name: str) -> Any:
    """Loaded on demand, so that an edge can run a plugin without Faust."""
    if name in ("Event", "Refused", "Sink", "Unavailable"):
        return getattr(importlib.import_module("agents.sinks.interface"), name)
    if name != "app":
        raise AttributeError(name)
    if context := loading.get(None) or next(iter(last_loaded), None):
        return faust_app(*context)
    if _imported.app is None:
        from app.worker.standalone import StandaloneApp

        _imported.app = StandaloneApp(_imported)
    return _imported.app
