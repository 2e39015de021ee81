"""Finds the settings that a variable fills and that workers must agree on."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from models.config import Config
from models.config.sinks import PluginSink
from models.config.sources import KafkaSource
from models.faults import KeyPath
from models.outputs import stable_id

SHARED_BY_WORKERS = ("sources", "lookups", "feeds", "sinks")

# Secrets and local paths are known by their types. These are the others that change no result.
_EACH_WORKERS_OWN = {
    "lookups": {"every", "tls"},
    "enrich": {"rate", "timeout", "tls"},
    "sinks": {"path", "s3", "username", "auth", "tls", "timeout", "resend", "max_size", "max_age"},
}


def deciding_variables(config: Config, written: Any, filled: Any) -> dict[str, str]:
    """A digest of each such setting's value, by its dotted path."""
    changed = [
        found
        for section in SHARED_BY_WORKERS
        for found in _differences(written.get(section), filled.get(section), (section,))
    ]
    typed = config.model_dump(include=set(SHARED_BY_WORKERS), warnings=False) if changed else {}
    return {
        ".".join(map(str, path)): stable_id(value)
        for path, value in changed
        if _decides(config, path) and not _is_private(typed, path)
    }


def _differences(written: Any, filled: Any, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(written, dict | list):
        for step in written if isinstance(written, dict) else range(len(written)):
            yield from _differences(written[step], filled[step], (*path, step))
    elif isinstance(written, str) and written.replace("$${", "${") != filled:
        yield path, filled


def _decides(config: Config, path: KeyPath) -> bool:
    section, name, setting = (*map(str, path), "", "")[:3]
    if section == "sources":  # The others are read by edges, and a worker lacks their variables.
        return isinstance(config.sources.get(name), KafkaSource)
    if section == "sinks" and name not in config.worker_sinks:  # Each edge has its own.
        return False
    if section == "sinks" and isinstance(config.sinks.get(name), PluginSink):
        return setting in ("type", "from", "where")  # Any of its options may be a secret.
    if section == "feeds" and setting == "enrich":
        return _EACH_WORKERS_OWN["enrich"].isdisjoint(path[4:5])
    return setting not in _EACH_WORKERS_OWN.get(section, ())


def _is_private(typed: Any, path: KeyPath) -> bool:
    """Whether the setting is a secret, such as any URL, or a path."""
    for step in path:
        try:
            typed = typed[step]
        except (LookupError, TypeError):  # It was written in a short form, or left out as unset.
            break
    values = typed if isinstance(typed, list) else [typed]
    return any(isinstance(value, SecretStr | Path) for value in values)
