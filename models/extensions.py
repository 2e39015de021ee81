"""What a config's plugins have added."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any


@dataclass(slots=True)
class Extensions:
    """The functions, formats and sinks that plugins have registered, by name."""

    # By the name that the config uses. The package that takes each kind defines its interface.
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)
    formats: dict[str, Any] = field(default_factory=dict)
    sinks: dict[str, Any] = field(default_factory=dict)
    modules: list[ModuleType] = field(default_factory=list)  # The plugins and their helpers.
    app: Any = None  # The Faust app, if a plugin has put agents on it.
