"""Compiles the part of a config that one edge runs for its own sinks."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from agents.sinks.check import check_sinks
from app.compiling import compile_config
from app.edge.alarms.check import check_local
from app.plugin_loading.loader import load_plugins
from app.project import Project
from models.config import Config
from models.config.loader import LoadedConfig
from models.config.local import local_config, needs_of_sinks
from models.extensions import Extensions
from models.faults import ConfigError, Fault


def compile_local(loaded: LoadedConfig, sinks: Collection[str]) -> Project:
    """Raises ConfigError. The project's config has only the parts that these sinks need."""
    local = replace(loaded, config=local_config(loaded.config, sinks))
    with loaded.document.locating():
        if unset := list(_unset(loaded, local.config)):
            raise ConfigError(*unset)
        try:
            return _compiled(loaded.config, local, Extensions())
        except ConfigError:
            # Plugins that only the workers need may be absent here, or import much.
            if not loaded.config.plugins:
                raise
        return _compiled(loaded.config, local, load_plugins(loaded))


def _compiled(whole: Config, local: LoadedConfig, extensions: Extensions) -> Project:
    config = local.config
    # A feed's default `stale_after` comes from rules that need not run here.
    with_all_rules = config.model_copy(update={"rules": whole.rules})
    feeds, rules, rounds = compile_config(with_all_rules, extensions, only=config.rules)
    found = [*check_local(whole, feeds, config.sinks)]
    if all(fault.warning for fault in found):
        found += check_sinks(config, feeds.shapes | rules.shapes, extensions)
    if faults := [fault for fault in found if not fault.warning]:
        raise ConfigError(*faults)
    return Project(local, extensions, feeds, rules, rounds)


def _unset(loaded: LoadedConfig, local: Config) -> Iterator[Fault]:
    """The missing variables of those parts. The loader may have left a spoilt part out."""
    needs = needs_of_sinks(loaded.config, local.sinks)
    used: dict[object, Collection[object]] = {
        "sinks": local.sinks,
        "rules": needs.rules | needs.unknown,
        "feeds": needs.feeds | needs.unknown,
        "lookups": needs.lookups,
        "schedules": needs.schedules,
    }
    for fault in loaded.unset:
        section, name, setting = (*fault.path, None, None)[:3]
        is_kafkas = section in ("feeds", "rules") and setting in ("topic", "schema")
        if name in used.get(section, ()) and not is_kafkas:
            yield fault
