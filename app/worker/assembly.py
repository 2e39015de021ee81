"""Puts a worker together from a config."""

import asyncio
import gc
import os
import re
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from agents.health.blocking import BlockedLoopWatch
from agents.health.monitor import Monitor
from agents.health.peers import Peers
from agents.health.stage import HealthStage
from agents.health.watchdog import Watchdog
from agents.route.feed_topics import FeedTopics
from agents.route.reference import ReferenceData
from agents.route.registry import register_feeds
from agents.route.stage import Route
from agents.rules.stage import Rules
from agents.sinks.agent import add_sinks
from app.dashboard.api.server import check_web, mount
from app.plugin_loading.loader import faust_app
from app.project import Project, load_worker_project
from app.worker.deploying import Deployer
from app.worker.faust_app import HeadwaterApp
from app.worker.reload import watch_config
from app.worker.topics import as_followed, keep_topics
from models.config.base import Address
from models.faults import ConfigError, UserError
from models.status import HEALTH_STAGE

# Readings come by the thousand and die young, without cycles. By default they would set off a
# collection every few hundred. The Sweeper collects on a timer instead.
_GC_THRESHOLDS = (1_000_000, 20, 100)


def app_from_environment() -> HeadwaterApp:
    try:
        if not (file := os.environ.get("HEADWATER_CONFIG")):
            raise UserError("no config given; set HEADWATER_CONFIG to its file")
        return create_app(Path(file))
    except (ConfigError, UserError) as error:
        print(error, file=sys.stderr)
        sys.exit(2)


def create_app(file: Path) -> HeadwaterApp:
    _use_uvloop()
    return assemble(load_worker_project(file, as_followed), file)


def assemble(project: Project, file: Path) -> HeadwaterApp:
    config, feeds, rules = project.config, project.feeds, project.rules
    shapes = {**feeds.shapes, **rules.shapes}

    app = faust_app(project.loaded, project.extensions)
    lookups = {*feeds.lookups_used, *rules.expected_lookups}
    reference = ReferenceData(config, feeds, lookups, app.shared.reporter, rules.row_tags)
    route = Route(app, feeds, rules, reference)
    Rules(app, rules, feeds, reference.references)
    watchdog = Watchdog(config, app.shared.reporter)
    health = HealthStage(app, watchdog)
    add_sinks(app, config, shapes, project.extensions)
    app.want(*(topic.name for feed in config.feeds if (topic := app.own_topics.feed(feed))))
    app.connect_agents()

    async def register_schemas() -> None:
        route.feed_topics = FeedTopics(app.own_topics, await register_feeds(config, feeds))

    async def follow_reference() -> None:
        await app.prepared.wait()
        await reference.follow()

    peers = Peers(app, project.loaded)
    monitor = Monitor(app, rules, health, peers)
    monitor.edges = route.edges
    deployer = Deployer(app, project)
    app.preparations = [deployer.plan, *app.preparations, register_schemas, reference.load]
    app.before_work += [peers.meet, _settle_memory]
    app.before_standing_in.append(deployer.read)
    keep_topics(app)
    for name, stage in app.stages.items():
        if name == "route":
            stage.after_joining.append(deployer.store)
        elif name != HEALTH_STAGE:
            stage.before_joining.insert(0, deployer.wait)
    app.before_start.append(partial(_take_options, app, project, monitor))
    app.chores += [follow_reference, monitor.announce, monitor.keep_reporting, monitor.keep_feeding]
    app.chores += [watchdog.run, partial(watch_config, project.loaded, monitor)]
    app.chores += [peers.keep_comparing, BlockedLoopWatch(app, file, monitor.status).run]
    app.after_work.append(monitor.sign_off)
    return app


def _take_options(app: HeadwaterApp, project: Project, monitor: Monitor) -> None:
    """`faust worker` applies --web-bind and --web-port after it has made the app."""
    listen = Address(app.conf.web_bind, app.conf.web_port)
    web = project.config.web.model_copy(update={"listen": listen})
    config = app.shared.config = project.config.model_copy(update={"web": web})
    worker = config.worker.id or f"{socket.gethostname()}-{listen.port}"
    app.shared.worker = re.sub(r"[^\w.-]", "_", worker, flags=re.ASCII)
    if app.conf.web_enabled:
        with project.loaded.document.locating():
            if faults := check_web(config):
                raise ConfigError(*faults)
        loaded = replace(project.loaded, config=config)
        mount(app.web.web_app, replace(project, loaded=loaded), monitor)  # type: ignore[attr-defined]


async def _settle_memory() -> None:
    gc.freeze()
    gc.set_threshold(*_GC_THRESHOLDS)


def _use_uvloop() -> None:
    with suppress(ImportError):  # There is none for Windows.
        import uvloop

        asyncio.set_event_loop(uvloop.new_event_loop())
