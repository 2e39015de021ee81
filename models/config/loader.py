"""Loads a config for one kind of process, which needs only its own environment variables."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import Any

from models.config import Config
from models.config.document import Document
from models.config.formats import ProtobufOptions
from models.config.helpers import code_files
from models.config.sources import has_uplink
from models.config.variables import SHARED_BY_WORKERS, deciding_variables
from models.faults import ConfigError, Fault, KeyPath
from models.onnx_files import file_digest
from models.outputs import stable_id

_VARIABLE = re.compile(r"\$(\$)(?=\{)|\$\{(\w+)(?::-([^}]*))?\}")


class Role(Enum):
    """The sections that a process uses."""

    EDGE = ("name", "kafka", "edge", "sources")
    OFFLINE = ("plugins", "schedules", "lookups", "feeds", "rules")
    CLIENT = (*OFFLINE, "name", "kafka", "registry")
    WORKER = (*CLIENT, "web", "worker", "problems", "watchdog", "inhibit", "sinks")
    ALL = (*WORKER, "edge", "sources")


@dataclass(frozen=True, slots=True)
class LoadedConfig:
    """A validated config, with the document that it came from and its fingerprints."""

    config: Config
    document: Document  # As written, with no variable filled in, so it holds none of their secrets.
    unset: list[Fault]  # Missing variables, in the sections that this process does not use.
    fingerprint: str  # Equal for configs that do the same work, wherever their workers run.
    # A digest of each setting that a variable fills and that decides results, by its path.
    variables: dict[str, str]
    written_fingerprint: str  # The fingerprint without those.

    def goes_by(self, fingerprint: str) -> bool:
        """Whether a stored deployment's is this config's. Format version 1 left variables out."""
        return fingerprint in (self.fingerprint, self.written_fingerprint)


def load_config(file: Path, role: Role, environ: Mapping[str, str] = os.environ) -> LoadedConfig:
    return load_document(Document.read(file), role, environ)


def load_document(
    document: Document, role: Role, environ: Mapping[str, str] = os.environ
) -> LoadedConfig:
    if isinstance(document.tree, dict):
        document = replace(document, tree={k: v for k, v in document.tree.items() if v is not None})
    unset: list[Fault] = []
    filled = replace(document, tree=_fill(document.tree, (), environ, unset))
    if role is Role.EDGE:
        unset = _drop_other_uplink(filled.tree, unset)
    uses = _uses(role, filled.tree)
    needed = [fault for fault in unset if uses(fault.path)]
    with document.locating():
        try:
            config = _validate(filled, [fault.path for fault in unset])
        except ConfigError as error:
            raise ConfigError(*needed, *error.faults) from None
        if needed:
            raise ConfigError(*needed)
    written = _written_fingerprint(config, document)
    if role is not Role.EDGE and (models := config.model_files()):  # An edge may not have them.
        written = stable_id(written, *map(file_digest, models))
    variables = deciding_variables(config, document.tree, _fill(document.tree, (), environ, []))
    fingerprint = stable_id(written, sorted(variables.items())) if variables else written
    located = list(map(document.locate, unset))
    return LoadedConfig(config, document, located, fingerprint, variables, written)


def variables_in(content: bytes) -> set[str]:
    """The names of those that a config's text uses, even if it is no valid YAML."""
    return {name for _, name, _ in _VARIABLE.findall(content.decode(errors="replace")) if name}


def _drop_other_uplink(tree: Any, unset: list[Fault]) -> list[Fault]:
    """An edge ships to a relay or to Kafka, and needs none of the other's settings."""
    edge = tree.get("edge") if isinstance(tree, dict) else None
    if not isinstance(edge, dict):
        return unset
    unused = ("kafka",) if has_uplink(edge.get("uplink")) else ("edge", "uplink")
    _at(tree, unused[:-1]).pop(unused[-1], None)
    return [fault for fault in unset if fault.path[: len(unused)] != unused]


def _written_fingerprint(config: Config, document: Document) -> str:
    """Of the rules with their variables filled in, and of the rest as it is written."""
    written = [document.tree.get(section) for section in SHARED_BY_WORKERS]
    typed = {"rules", "schedules", *["inhibit"] * bool(config.inhibit)}
    rules = config.model_dump(mode="json", include=typed, exclude_unset=True)
    files = [*code_files(config.plugins), *config.schema_files(ProtobufOptions)]
    return stable_id(written, rules, [file.read_bytes() for file in files if file.is_file()])


def _fill(value: Any, path: KeyPath, environ: Mapping[str, str], unset: list[Fault]) -> Any:
    def substitute(match: re.Match[str]) -> str:
        escaped, name, default = match.groups()
        if escaped:
            return "$"
        if default is not None:
            return environ.get(name) or default
        if name not in environ:
            problem = f"the environment variable {name} is not set"
            unset.append(Fault(path, problem, f"set it, or write ${{{name}:-DEFAULT}}"))
        return environ.get(name, match[0])

    if isinstance(value, dict):
        return {key: _fill(item, (*path, key), environ, unset) for key, item in value.items()}
    if isinstance(value, list):
        return [_fill(item, (*path, index), environ, unset) for index, item in enumerate(value)]
    return _VARIABLE.sub(substitute, value) if isinstance(value, str) else value


def _uses(role: Role, tree: Any) -> Callable[[KeyPath], bool]:
    def uses(path: KeyPath) -> bool:
        if len(path) < 3 or role is Role.ALL or not isinstance(entry := _at(tree, path[:2]), dict):
            return bool(path) and path[0] in role.value
        if path[0] == "feeds" and path[2] in ("topic", "schema"):
            return role in (Role.CLIENT, Role.WORKER)
        if path[0] == "rules" and path[2] == "topic":
            return role in (Role.CLIENT, Role.WORKER)
        if path[0] == "sources" and entry.get("type") == "kafka":
            return role in (Role.CLIENT, Role.WORKER)
        if path[0] == "sources" and role is Role.EDGE:
            return False  # Only the edge knows which are its own; it looks for them in `unset`.
        if path[0] == "sinks" and entry.get("run_on") == "edge":
            return False  # As for sources. No worker needs them.
        return path[0] in role.value

    return uses


def _validate(document: Document, unset: list[KeyPath]) -> Config:
    """An unset variable stays as text. Where that will not do, its key or entry is left out."""
    while True:
        try:
            return document.validate(Config)
        except ConfigError as error:
            excused = [
                fault.path
                for fault in error.faults
                if fault.path in unset
                or (fault.kind == "missing_key" and any(p[:-1] == fault.path for p in unset))
            ]
            if not excused or not excused[0]:
                raise
            path = excused[0]
            if len(path) == 2 and path[0] == "sources":
                # Feeds still name it, so it stays, as a source that no edge runs.
                sources = _at(document.tree, path[:1])
                was = sources[path[1]]
                kind = "relay" if isinstance(was, dict) and was.get("type") == "relay" else "tcp"
                sources[path[1]] = {"type": kind, "listen": "0", "edges": []}
            elif path[::2] == ("sinks", "url") and len(path) == 3 and _stand_in(document, path):
                unset = [each for each in unset if each != path]
                continue
            else:
                del _at(document.tree, path[:-1])[path[-1]]
            unset = [*unset, path]


def _stand_in(document: Document, url: KeyPath) -> bool:
    """A sink that only edges run stays in the others' config, so that they know of it."""
    sink = _at(document.tree, url[:2])
    if is_edges := sink.get("run_on") == "edge" and sink.get("type") in ("mqtt", "http"):
        sink["url"] = f"{sink['type']}://unset.invalid"
    return bool(is_edges)


def _at(tree: Any, path: KeyPath) -> Any:
    for part in path:
        tree = tree[part]
    return tree
