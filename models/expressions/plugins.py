"""Calls a user's own function so that nothing it does can stop a worker."""

import inspect
import logging
import numbers
import re
import traceback
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from models.expressions.runtime import in_range
from models.shapes import Type
from models.times import to_datetime, to_ms

log = logging.getLogger(__name__)

_RESULTS: dict[str, Type] = {
    "int": "int",
    "float": "float",
    "str": "str",
    "bool": "bool",
    "bytes": "bytes",
    "datetime": "time",
}
_MAX_NESTING = 20


class _WrongResult(TypeError):
    """A plugin's function returned a value of a type that it may not."""


class Calls:
    """What has become of this process's calls to plugins' functions."""

    def __init__(self) -> None:
        self.begun = 0
        self.failures: Counter[str] = Counter()  # By function.
        self.causes: dict[str, str] = {}  # Of each one's last failure.

    def note_failure(self, name: str, error: BaseException) -> None:
        self.failures[name] += 1
        self.causes[name] = _cause(error)
        if self.failures[name].bit_count() == 1:  # Ever more rarely, as every reading may fail.
            log.warning("%s() gave None, failure %d: %r", name, self.failures[name], error)


calls = Calls()


def _cause(error: BaseException) -> str:
    """Without the error's own text, which may hold a secret."""
    if isinstance(error, _WrongResult):
        return str(error)
    frames = list(traceback.walk_tb(error.__traceback__))
    frame, line = frames[min(1, len(frames) - 1)]
    return f"{type(error).__name__} at {Path(frame.f_code.co_filename).name}:{line}"


def helper_name(name: str) -> str:
    return f"_x_plugin_{name}"


def result_type(function: Callable[..., Any]) -> Type:
    """From its return annotation, which may be text and may allow None."""
    annotation = getattr(function, "__annotations__", {}).get("return")
    words = re.findall(r"\w+", annotation.__name__ if type(annotation) is type else str(annotation))
    named = set(words) - {"typing", "Optional", "None"}
    return _RESULTS.get(named.pop(), "any") if len(named) == 1 else "any"


def accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # Some functions written in C declare nothing.
        pass
    return True


def guarded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    declared = result_type(function)

    def call(*arguments: Any) -> Any:
        calls.begun += 1
        try:
            return _as_declared(_as_data(function(*arguments), _MAX_NESTING), declared)
        except (Exception, SystemExit) as error:
            calls.note_failure(name, error)
            return None

    return call


def _as_data(value: Any, depth: int) -> Any:
    """Only what a reading can hold, and so what can be stored."""
    if value is None or type(value) in (bool, bytes):
        return value
    if isinstance(value, str):
        return value.encode().decode()
    if isinstance(value, numbers.Real):
        return in_range(int(value) if isinstance(value, numbers.Integral) else float(value))
    if isinstance(value, datetime):
        return to_datetime(to_ms(value if value.tzinfo else value.replace(tzinfo=UTC)))
    if depth and isinstance(value, dict):
        return {str(key): _as_data(item, depth - 1) for key, item in value.items()}
    if depth and isinstance(value, list | tuple):
        return [_as_data(item, depth - 1) for item in value]
    raise _WrongResult(f"it returned a {type(value).__name__} that a reading cannot hold")


def _as_declared(value: Any, declared: Type) -> Any:
    if value is None or declared in ("any", _RESULTS.get(type(value).__name__)):
        return value
    if declared == "float" and type(value) is int:
        return float(value)
    raise _WrongResult(
        f"it returned a {type(value).__name__}, but is annotated as giving {declared}"
    )
