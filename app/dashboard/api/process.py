"""The views' own process. It keeps the store up to date, and answers what its worker passes on."""

import asyncio
import gc
import os
import select
import socket
import sys
import threading
from dataclasses import replace
from pathlib import Path

import msgspec
import uvloop
from aiohttp import web
from pydantic import SecretStr

from app.dashboard.api import answers, routes
from app.dashboard.api.guard import guard
from app.dashboard.api.proxy import LONGEST_URL, NOT_WANTED, Launch
from app.dashboard.store.database import ViewDatabase
from app.dashboard.views.fleet import Fleet
from app.project import Project, compile_project
from clients.logs import configure_logs
from models.config.document import Document
from models.config.loader import Role, load_document
from models.config.system import Web
from models.faults import ConfigError, UserError
from models.identities import Identities

_LOOK_S = 2
_NICENESS = 5  # The worker's own work comes first.
# Records come by the thousand and die young, beside tables that a collection would walk through.
_GC_THRESHOLDS = (200_000, 20, 100)
_SWITCH_S = 0.001  # Long work runs in threads, and a short request needs many turns beside it.


def main() -> None:
    launch = msgspec.json.decode(sys.stdin.buffer.readline(), type=Launch)
    threading.Thread(target=_end_with_worker, args=[launch.worker], daemon=True).start()
    configure_logs()
    os.nice(_NICENESS)
    if (db := ViewDatabase.claim(Path(launch.folder), launch.name, launch.is_asked_for)) is None:
        sys.exit(NOT_WANTED)
    db.on_damage = lambda: os._exit(1)
    try:
        project = _project(launch)
    except (ConfigError, UserError) as error:
        sys.exit(f"the views cannot load the config: {error}")
    gc.freeze()
    gc.set_threshold(*_GC_THRESHOLDS)
    sys.setswitchinterval(_SWITCH_S)
    uvloop.run(_serve(project, db, launch))


def _end_with_worker(worker: int) -> None:
    """A worker that restarts in place closes the pipe. One that has forked may leave it open."""
    while os.getppid() == worker and not select.select([sys.stdin], [], [], 1)[0]:
        pass
    os._exit(0)


def _project(launch: Launch) -> Project:
    """The worker's own, whatever has become of its file since."""
    loaded = load_document(Document.parse(launch.config, Path(launch.file)), Role.WORKER)
    kafka = loaded.config.kafka.model_copy(update={"partitions": launch.partitions})
    config = loaded.config.model_copy(update={"kafka": kafka})
    project = compile_project(replace(loaded, config=config), Role.WORKER)
    project.identify(Identities(launch.parts))
    return project


async def _serve(project: Project, db: ViewDatabase, launch: Launch) -> None:
    fleet = Fleet(project, db)
    fleet.store.keep_up()
    only_the_worker = guard(Web(token=SecretStr(launch.token)))
    app = web.Application(middlewares=[only_the_worker, answers.refusals])
    app.add_routes(routes.routes(fleet))
    runner = web.AppRunner(app, handler_cancellation=True, max_line_size=2 * LONGEST_URL)
    await runner.setup()
    await web.SockSite(runner, socket.socket(fileno=launch.socket)).start()
    while not db.file or db.file.exists():  # Whoever deletes it wants it rebuilt, or the room.
        await asyncio.sleep(_LOOK_S)
    os._exit(1)


if __name__ == "__main__":
    main()
