"""Runs the files in `plugins:`, which register what they add through `app.plugin`."""

import importlib.util
import sys
import traceback
from collections.abc import Iterator, Sequence, Set
from contextvars import ContextVar
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from app.plugin_loading.shadowing import PACKAGES, ROOT, collision
from models.config import Config
from models.config.helpers import code_files, files_of, imports_in, plugin_folders
from models.config.loader import LoadedConfig
from models.extensions import Extensions
from models.faults import ConfigError, Fault, UserError

if TYPE_CHECKING:
    from app.worker.faust_app import HeadwaterApp

# The config whose plugins are running, and what they have added so far.
loading: ContextVar[tuple[LoadedConfig, Extensions]] = ContextVar("loading")
# That of the last load, for a helper that is imported only when a function first runs.
last_loaded: list[tuple[LoadedConfig, Extensions]] = []
_added_folders: list[str] = []


def load_plugins(loaded: LoadedConfig) -> Extensions:
    extensions, plugins = Extensions(), loaded.config.plugins
    if not plugins:
        return extensions
    _make_importable(plugins)
    files = [file.resolve() for file in code_files(plugins)]
    if faults := [fault for file in files for fault in _collisions(file, plugins)]:
        raise ConfigError(*dict.fromkeys(faults))
    token, wrote_none = loading.set((loaded, extensions)), sys.dont_write_bytecode
    # Cached bytecode would hide an edit that left a file's size and second the same.
    sys.dont_write_bytecode = True
    before = set(sys.modules)
    try:
        for index, file in enumerate(plugins):
            _run(file, index, files, before)
    finally:
        extensions.modules = list(_modules_of(files))
        last_loaded[:] = [(loaded, extensions)]
        loading.reset(token)
        sys.dont_write_bytecode = wrote_none
    return extensions


def check_plugins(config: Config, extensions: Extensions) -> list[Fault]:
    """The faults and warnings of what they do with Faust, which is loaded only if they use it."""
    if not (config.plugins and "faust" in sys.modules):
        return []
    from app.plugin_loading.faults import plugin_faults

    return plugin_faults(config, extensions)


def faust_app(loaded: LoadedConfig, extensions: Extensions) -> "HeadwaterApp":
    """The one app of a config, whether a plugin or the worker asks for it first."""
    from app.worker.faust_app import HeadwaterApp

    if extensions.app is None:
        extensions.app = HeadwaterApp(loaded, extensions)
    app: HeadwaterApp = extensions.app
    return app


def _make_importable(plugins: Sequence[Path]) -> None:
    """Last in the path, so that they hide nothing. Each load runs its helpers afresh."""
    for _, extensions in last_loaded:
        for name in [name for name, it in sys.modules.items() if it in extensions.modules]:
            del sys.modules[name]
    sys.path[:] = [folder for folder in sys.path if folder not in _added_folders]
    _added_folders[:] = [str(it) for it in plugin_folders(plugins) if str(it) not in sys.path]
    sys.path += _added_folders
    importlib.invalidate_caches()


def _collisions(file: Path, plugins: Sequence[Path]) -> Iterator[Fault]:
    """The imports that name a neighbour, and would get another module of that name."""
    listed = {plugin.resolve() for plugin in plugins}
    for each in imports_in(file):
        name = each.module.partition(".")[0]
        for folder in () if each.level else plugin_folders(plugins):
            meant = next(iter(files_of(each, folder)), None)
            if meant is None or (found := _imported_from(name)) in (None, folder):
                continue
            if name in PACKAGES and found == ROOT:
                yield Fault((), collision(meant, name), file=str(file), line=each.line)
            elif meant not in listed:
                problem = f"`import {name}` would not get {meant}, but another module of that name"
                yield Fault((), problem, "rename yours", file=str(file), line=each.line)


def _imported_from(name: str) -> Path | None:
    """The folder in which Python finds a top-level module."""
    if name in sys.builtin_module_names:
        return Path(sys.prefix)
    if not ((spec := PathFinder.find_spec(name)) and spec.origin):
        return ROOT if name in PACKAGES else None
    file = Path(spec.origin).resolve()
    return file.parents[1] if spec.submodule_search_locations else file.parent


def _modules_of(files: Sequence[Path]) -> Iterator[ModuleType]:
    names = tuple({file.name for file in files})
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        is_candidate = file.endswith(names) and name.partition(".")[0] not in PACKAGES
        if is_candidate and module.__name__ == name and Path(file).resolve() in files:
            yield module


def _run(file: Path, index: int, files: Sequence[Path], before: Set[str]) -> None:
    """`before` has the modules that were imported before the first plugin ran."""
    # Prefixed, so that a plugin named site.py or app.py hides no other module.
    spec = importlib.util.spec_from_file_location(f"headwater_plugin_{file.stem}", file)
    if not file.exists():
        raise ConfigError(Fault(("plugins", index), f"{file} does not exist", "check the path"))
    if not file.is_file() or not spec or not spec.loader:
        raise ConfigError(
            Fault(("plugins", index), f"{file} is not a Python file", "check the path")
        )
    # Another plugin may import this one, which must still run only once.
    is_importable = _imported_from(file.stem) == file.resolve().parent and "." not in file.stem
    if is_importable and file.stem in sys.modules.keys() - before:
        return
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if is_importable:
        sys.modules.setdefault(file.stem, module)
    try:
        spec.loader.exec_module(module)
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(_fault_of(error, file, files)) from None


def _fault_of(error: Exception, plugin: Path, files: Sequence[Path]) -> Fault:
    """At the innermost line of the user's own."""
    places = [(it.filename, it.lineno) for it in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    own = [(name, line) for name, line in places if Path(name).resolve() in files]
    name, line = own[-1] if own else (str(plugin), 0)
    problem = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return Fault((), problem, file=name, line=line or 0)
