"""A config, checked and compiled: what every command starts from."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from app.compiling import compile_config
from app.plugin_loading.loader import check_plugins, load_plugins
from feeds.avro import check_schemas
from feeds.feedset import FeedSet
from models.config import Config
from models.config.loader import LoadedConfig, Role, load_config
from models.extensions import Extensions
from models.faults import ConfigError
from models.identities import Identities
from rules.ruleset import RuleSet


@dataclass(frozen=True, slots=True)
class Project:
    """A loaded config with its plugins, and its feeds and rules compiled."""

    loaded: LoadedConfig
    extensions: Extensions
    feeds: FeedSet
    rules: RuleSet
    rounds: list[set[str]]  # Of the rules that `latest` names. See `Compiled`.

    @property
    def config(self) -> Config:
        return self.loaded.config

    def identify(self, identities: Identities) -> None:
        """Give the feeds and rules their lasting ids, before anything is run with them."""
        self.feeds.identify(identities)
        self.rules.identify(identities)


def load_project(file: Path, role: Role) -> Project:
    return compile_project(load_config(file, role), role)


def load_worker_project(
    file: Path, adjust: Callable[[LoadedConfig], LoadedConfig] = lambda loaded: loaded
) -> Project:
    """With its sinks checked too."""
    from agents.sinks.check import check_sinks
    from app.edge.alarms.check import check_local

    project = compile_project(adjust(load_config(file, Role.WORKER)), Role.WORKER)
    shapes = {**project.feeds.shapes, **project.rules.shapes}
    with project.loaded.document.locating():
        found = check_sinks(project.config, shapes, project.extensions, for_worker=True)
        found += check_local(project.config, project.feeds)
        found += check_plugins(project.config, project.extensions)
        if faults := [fault for fault in found if not fault.warning]:
            raise ConfigError(*faults)
    return project


def compile_project(loaded: LoadedConfig, role: Role) -> Project:
    with loaded.document.locating():
        extensions = load_plugins(loaded)
        feeds, rules, rounds = compile_config(loaded.config, extensions)
        if role in (Role.WORKER, Role.ALL):
            check_schemas(loaded.config, feeds.shapes)
    return Project(loaded, extensions, feeds, rules, rounds)
