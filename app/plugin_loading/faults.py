"""Finds what a config's plugins ask of Faust that would fail later, or would do nothing.

What is refused as it is defined never gets here. This looks at the app that the plugins have left,
and reads their source for calls that only an event would reach.
"""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import faust

from agents.plugins import refusals
from agents.plugins.agent import PluginAgent
from agents.plugins.app import PluginApp
from agents.plugins.channels import TopicChannel
from app.plugin_loading.shadowing import ROOT
from models.config import Config
from models.config.helpers import plugin_folders
from models.extensions import Extensions
from models.faults import Fault

_PLUGINS = ("plugins",)
_OF_STREAMS = {
    **dict.fromkeys(("noack", "noack_take"), refusals.NOACK),
    **dict.fromkeys(("join", "left_join", "inner_join", "outer_join", "combine"), refusals.JOIN),
}
_REFUSED: dict[type, dict[str, str]] = {
    PluginAgent: {
        **dict.fromkeys(("ask", "ask_nowait", "map", "kvmap", "join", "kvjoin"), refusals.ASK),
        "stream": refusals.OWN_STREAM,
    },
    faust.Channel: {"stream": refusals.OWN_STREAM},
    faust.Table: {name: why for name, why in _OF_STREAMS.items() if why == refusals.JOIN},
    PluginApp: {
        "stream": refusals.OWN_STREAM,
        "commit": refusals.COMMIT,
        **dict.fromkeys(("monitor", "sensors", "tracer"), refusals.SENSORS),
    },
}
_EARLY_SIGNALS = ("on_before_configured", "on_configured", "on_after_configured")
_OUR_PATHS = ("/api/", "/registry/", "/healthz/", "/readyz/", "/metrics/")


def plugin_faults(config: Config, extensions: Extensions) -> list[Fault]:
    """Call it before the built-in stages are added."""
    found = [fault for module in extensions.modules for fault in _of_source(module)]
    if app := extensions.app:
        found += [*_of_app(app, is_told=bool(found)), *_of_tables(app), *_warnings(app, config)]
    return found


def _of_app(app: Any, *, is_told: bool) -> Iterator[Fault]:
    if not is_told and (list(app.sensors) or app.tracer):
        yield Fault(_PLUGINS, refusals.SENSORS)
    for attribute, value in vars(app.conf).items():
        name = attribute.removeprefix("_")
        is_changed = name in app.conf.SETTINGS and value != app.first_settings.get(attribute)
        if is_changed and name not in refusals.HEEDED_SETTINGS:
            yield Fault(_PLUGINS, f"app.conf.{name} would do nothing", refusals.SETTINGS)
    for name in _EARLY_SIGNALS:
        if list(getattr(app, name).iter_receivers(app)):
            problem = f"{name} is sent before any plugin runs"
            yield Fault(_PLUGINS, problem, "do the work at import, or use on_worker_init")


def _of_tables(app: Any) -> Iterator[Fault]:
    for name, table in app.tables.items():
        if table.has_close_callback and not (table.window and table.window.expires):
            problem = f"on_window_close of the table {name} would never be called"
            yield Fault(_PLUGINS, problem, "give it .tumbling() or .hopping(), with expires=...")


def _warnings(app: Any, config: Config) -> Iterator[Fault]:
    def warning(problem: str, remedy: str) -> Fault:
        return Fault(_PLUGINS, problem, remedy, warning=True)

    count = config.kafka.partitions
    for name, table in app.tables.items():
        if table.partitions not in (None, app.default_partitions):
            problem = f"the table {name} has a share for each partition of its agents' topics"
            yield warning(problem, "leave `partitions` out, or give it to app.topic")
        if (kind := _changed_by_storing(table)) is not None:
            problem = f"the table {name} stores JSON, so a {kind} would not come back as one"
            yield warning(
                problem, "use app.SetTable for sets, and otherwise a dict, list or Record"
            )
    for agent in app.plugin_agents():
        if agent.concurrency > count:
            problem = (
                f"the agent {agent.name} works on at most {count} events at once, one of each "
                f"partition, and not on {agent.concurrency}"
            )
            yield warning(problem, "for more, use stream.take with asyncio.gather")
    for path in app.web.views:
        if path == "/" or f"{path}/".startswith(_OUR_PATHS):
            yield warning(
                f"the page {path} may hide one of Headwater's own", "give it another path"
            )
    for folder in set(plugin_folders(config.plugins)) - {ROOT}:
        if any((folder / name).is_file() for name in ("app.py", "app/__init__.py")):
            problem = f"in {folder}, `faust -A app` would find your `app` in place of Headwater's"
            yield warning(problem, "rename it, or start `headwater worker`")


def _changed_by_storing(table: Any) -> str | None:
    """The type of a table's default, if the next event would find another in its place."""
    with suppress(Exception):  # A default that fails does so loudly, at the first event.
        value = table.default()
        kind = list if type(value) is tuple else type(value)  # It is read in the same way.
        if not isinstance(table.codec.load_value(table.codec.dump_value(value)), kind):
            return type(value).__name__
    return None


def _of_source(module: ModuleType) -> Iterator[Fault]:
    file, names = module.__file__ or "", vars(module)
    tree = ast.parse(Path(file).read_bytes())
    for node in ast.walk(tree):
        for line, problem in _refused_in(node, names):
            yield Fault((), problem, file=file, line=line)


def _refused_in(node: ast.AST, names: dict[str, Any]) -> Iterator[tuple[int, str]]:
    def value_of(named: ast.AST) -> Any:
        if isinstance(named, ast.Attribute) and isinstance(it := value_of(named.value), ModuleType):
            return vars(it).get(named.attr)
        return names.get(named.id) if isinstance(named, ast.Name) else None

    if isinstance(node, ast.Attribute):
        owner = type(value_of(node.value))
        for kind, refused in _REFUSED.items():
            if issubclass(owner, kind) and node.attr in refused:
                yield node.lineno, refused[node.attr]
    elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
        made = value_of(node.targets[0])
        if issubclass(type(made), faust.App) and not isinstance(made, PluginApp):
            yield node.lineno, refusals.SECOND_APP
    elif isinstance(node, ast.AsyncFor) and isinstance(value_of(node.iter), TopicChannel):
        yield node.lineno, refusals.OWN_STREAM
    elif isinstance(node, ast.AsyncFunctionDef) and isinstance(names.get(node.name), PluginAgent):
        yield from _refused_of_stream(node)


def _refused_of_stream(agent: ast.AsyncFunctionDef) -> Iterator[tuple[int, str]]:
    def is_stream(node: ast.AST) -> bool:
        while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            node = node.func.value
        return isinstance(node, ast.Name) and node.id in [it.arg for it in agent.args.args[:1]]

    for node in ast.walk(agent):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd) and is_stream(node.left):
            yield node.lineno, refusals.JOIN
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and is_stream(node):
            is_nameless = not node.keywords and any(isinstance(it, ast.Lambda) for it in node.args)
            if node.func.attr in _OF_STREAMS:
                yield node.lineno, _OF_STREAMS[node.func.attr]
            elif node.func.attr == "group_by" and is_nameless:
                yield node.lineno, refusals.NAMELESS_GROUP
