"""The one place where generated source becomes a function."""

import itertools
import linecache
import textwrap
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from models.expressions import plugins
from models.expressions.runtime import HELPERS
from models.expressions.scope import Functions
from models.expressions.variables import source_in_reading, variables_in

_definitions = itertools.count(1)


class Names(dict[str, Any]):
    """The objects that some generated source uses, by the names that it calls them."""

    def of(self, value: Any, stem: str = "") -> str:
        self[name := f"{stem or value.__name__.lstrip('_')}_{len(self)}"] = value
        return name


def indented(lines: Iterable[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def define(
    name: str, parameters: str, lines: Iterable[str], functions: Functions, /, **names: Any
) -> Callable[..., Any]:
    """A function with these lines, in which expressions' sources may stand.

    The variables that those read, and that are no parameters, are set from the reading `r`.
    """
    head, body = f"def {name}({parameters}):", indented(lines)
    given = parameters.split(", ")
    unset = [each for each in variables_in(f"{head}\n{body}") if each not in given]
    source = "\n".join([head, *(f"    {each} = {source_in_reading(each)}" for each in unset), body])
    own = {plugins.helper_name(n): plugins.guarded(n, f) for n, f in functions.items()}
    namespace = HELPERS | own | names
    file = f"<generated {name} {next(_definitions)}>"
    exec(compile(source, file, "exec"), namespace)
    function: Callable[..., Any] = namespace[name]
    # So that a traceback shows its lines, for as long as the code lives.
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    weakref.finalize(function.__code__, linecache.cache.pop, file, None)
    return function
