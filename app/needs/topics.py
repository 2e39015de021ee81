"""The topics and groups of an installation, found by putting a worker together."""

import asyncio
from dataclasses import dataclass, replace
from pathlib import Path

from agents.plugins import STAGE
from app.project import Project, load_project
from app.worker.assembly import assemble
from app.worker.faust_app import HeadwaterApp
from models.config import Config
from models.config.loader import LoadedConfig, Role
from models.faults import ConfigError, KeyPath, UserError
from models.topics import COMPACTION_LAG, IN_SYNC, RECORD_LIMIT, USUAL_COPIES, Topic, durability

_AGENTS_WAIT_S = 30


@dataclass(frozen=True, slots=True)
class Usage:
    """What an installation's workers use in Kafka."""

    loaded: LoadedConfig
    topics: list[Topic]
    read: set[str]
    written: set[str]
    groups: list[str]  # But for the sinks', which all begin alike.

    @property
    def config(self) -> Config:
        return self.loaded.config

    @property
    def copies(self) -> int:
        return self.config.kafka.replication or USUAL_COPIES


def find_usage(file: Path) -> Usage:
    """It needs no connection, and none of the secrets of Kafka or of the sinks."""
    project = load_project(file, Role.OFFLINE)
    if unset := [fault for fault in project.loaded.unset if _decides_topics(fault.path)]:
        raise ConfigError(*unset)
    app = assemble(_without_secrets(project), file)
    if app.plugin_stage:
        app.loop.run_until_complete(_find_plugins_inputs(app))
    config, own = project.config, app.own_topics
    topics = [*app.wanted_topics.values(), *map(own.sink_state, _worker_sinks(project.loaded))]
    written = {
        *(topic.name for topic in topics if topic.is_own),
        *(topic.name for feed in config.feeds if (topic := own.feed(feed))),
        *(rule.topic for rule in config.rules.values() if rule.topic),
        *app.named_topics,
    }
    read = {name for stage in app.stages.values() for name in stage.listeners}
    groups = [stage.group for stage in app.stages.values()]
    return Usage(project.loaded, sorted(topics, key=lambda it: it.name), read, written, groups)


def settings_of(topic: Topic, copies: int, tuned: bool, limit: int | None) -> dict[str, str]:
    """Unless `tuned`, only those that a promise rests on, which rented clusters allow."""
    settings = topic.settings | durability(copies)
    if not tuned:
        kept = {*topic.essential_settings, COMPACTION_LAG, IN_SYNC}
        settings = {name: value for name, value in settings.items() if name in kept}
    return settings | ({RECORD_LIMIT: str(limit)} if limit else {})


def _decides_topics(path: KeyPath) -> bool:
    if path[0] == "kafka":
        return path[1:] in (("partitions",), ("replication",), ("retention",))
    is_named = path[0] in ("sources", "feeds", "rules") and path[2:] == ("topic",)
    return is_named or path == ("name",) or path[::2] == ("sinks", "run_on")


def _without_secrets(project: Project) -> Project:
    """Sinks use only our own topics."""
    config = project.config.model_copy(update={"sinks": {}, "watchdog": None})
    return replace(project, loaded=replace(project.loaded, config=config))


def _worker_sinks(loaded: LoadedConfig) -> list[str]:
    """As written, since one whose variable is not set may be missing from the config."""
    config = loaded.config
    written = map(str, loaded.document.tree.get("sinks") or {})
    return [name for name in written if name in config.worker_sinks or name not in config.sinks]


async def _find_plugins_inputs(app: HeadwaterApp) -> None:
    """An agent names the topics of its `group_by` only as it runs."""
    assert app.plugin_stage
    try:
        async with asyncio.timeout(_AGENTS_WAIT_S):
            await app.plugin_stage.find_inputs()
    except TimeoutError:
        why = app.stages[STAGE].problem
        raise UserError(f"{why}, so its topics are not known; let it wait in its loop") from None
    finally:
        for agent in asyncio.all_tasks() - {asyncio.current_task()}:
            agent.cancel()
        await asyncio.sleep(0)
