"""Finds the helpers of plugins: the Python files beside them that they import."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Import(NamedTuple):
    """One module that a file imports, by its dotted name."""

    module: str
    line: int
    names: tuple[str, ...] = ()  # Those after `from ... import`.
    level: int = 0  # The dots of a relative import.


def helper_files(plugins: Sequence[Path]) -> list[Path]:
    """Those that `import` statements reach, however indirectly, in a lasting order."""
    folders = plugin_folders(plugins)
    found = dict.fromkeys(file.resolve() for file in plugins)
    count, unread = len(found), list(found)
    while unread:
        file = unread.pop(0)
        for each in imports_in(file):
            for folder in file.parents[each.level - 1 : each.level] if each.level else folders:
                new = [it for it in files_of(each, folder) if it not in found]
                found.update(dict.fromkeys(new))
                unread += new
    return list(found)[count:]


def code_files(plugins: Sequence[Path]) -> list[Path]:
    """The plugins and their helpers."""
    return [*plugins, *helper_files(plugins)]


def plugin_folders(plugins: Sequence[Path]) -> list[Path]:
    return list(dict.fromkeys(file.resolve().parent for file in plugins))


def imports_in(file: Path) -> Iterator[Import]:
    """None if it cannot be read, which running it will report."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (Import(alias.name, node.lineno) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module != "app.plugin":
                names = tuple(alias.name for alias in node.names)
                yield Import(node.module or "", node.lineno, names, node.level)


def files_of(imported: Import, folder: Path) -> list[Path]:
    """The files in a folder that the import would run."""
    parts = list(filter(None, imported.module.split(".")))
    paths = [folder.joinpath(*parts[: depth + 1]) for depth in range(len(parts))]
    paths += [folder.joinpath(*parts, name) for name in imported.names]
    candidates = (it for path in paths for it in (path / "__init__.py", Path(f"{path}.py")))
    return [file for file in candidates if file.is_file()]
