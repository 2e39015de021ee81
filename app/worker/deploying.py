"""Takes a config up: plans the edit, stores the deployment, and hands out the identities."""

import asyncio
import logging
import os

from agents.runtime.app import App
from agents.runtime.worker import Restart
from app.changes.deployments import read_deployments
from app.changes.edit import Edit
from app.changes.plan import judge_edit
from app.project import Project
from clients.kafka.reader import open_reader
from models.config.staleness import written_limits
from models.faults import UserError
from models.history import DEPLOYMENT, Deployment
from models.identities import Identities

log = logging.getLogger("headwater")

# Set by a worker that restarts with an edit which it has planned. What has happened since, such as
# an incident that opened, must not leave it with neither config.
PLANNED = "HEADWATER_EDIT_PLANNED"


class Deployer:
    """Makes this worker's config the installation's, once no other config can be routing."""

    def __init__(self, app: App, project: Project) -> None:
        self._app, self._project = app, project
        self._stored = asyncio.Event()

    async def plan(self) -> None:
        """Before joining any group. Until it is stored, the identities serve the views alone."""
        edit = await Edit.of(self._project)
        if not self._is_ours(edit.history) and not os.environ.get(PLANNED):
            await judge_edit(edit)
        if edit.refusal:
            raise UserError(f"the edit is refused:\n{edit.refusal}")
        os.environ.pop(PLANNED, None)
        self._adopt(edit.identities)

    async def wait(self) -> None:
        """For every stage but the route stage, before it joins."""
        await self._stored.wait()

    async def store(self) -> None:
        """Each time that the route stage has joined its group, and before its tasks start."""
        config = self._project.config
        is_ours = self._is_ours(deployments := await read_deployments(config))
        if self._stored.is_set():
            if not is_ours:
                log.info("workers with another config have run meanwhile; restarting")
                await self._app.crash(Restart())
                await asyncio.Event().wait()
            return
        if not is_ours:
            await self._write(await Edit.of(self._project))
            # A broker that was behind may have shown an earlier deployment, or may show one now.
            if not self._is_ours(deployments := await read_deployments(config)):
                raise OSError("Kafka does not yet show this config as the last")
        self._go_by(deployments)

    async def read(self) -> None:
        """Go by the deployment that is stored last."""
        self._go_by(await read_deployments(self._project.config))

    def _go_by(self, deployments: list[Deployment]) -> None:
        self._app.shared.deployments, running = deployments, deployments[-1]
        self._adopt(Identities(running.parts))
        for name in running.stages_since.keys() & self._app.stages.keys():
            self._app.stages[name].since = running.stages_since[name]
        self._stored.set()

    def _adopt(self, identities: Identities) -> None:
        self._app.shared.identities = identities
        self._project.identify(identities)

    def _is_ours(self, deployments: list[Deployment]) -> bool:
        """Whether the last of them is this worker's config."""
        running = deployments[-1] if deployments else None
        return (
            running is not None
            and running.number > 0
            and running.fingerprint == self._app.shared.fingerprint
            and running.partitions == self._project.config.kafka.partitions
        )

    async def _write(self, edit: Edit) -> None:
        app, running, next_ = self._app, edit.running, edit.succession
        async with open_reader(edit.config.kafka) as reader:
            ends = await reader.log_ends(await reader.partitions(app.own_topics.readings.name))
        known = running.stages_since if running else {}
        tree = self._project.loaded.document.tree
        deployment = Deployment(
            edit.now,
            app.shared.fingerprint,
            tree.get("rules", {}),
            tree.get("schedules", {}),
            {name: known.get(name, edit.now) for name, it in app.stages.items() if it.from_now},
            next_.number,
            edit.config.kafka.partitions,
            [offset if running else 0 for _, offset in sorted(ends.items())],
            next_.parts,
            next_.removed,
            written_limits(edit.config),
        )
        if running and not running.number:
            await self._send(running)
        await self._send(deployment)
        for change in edit.changes if running else ():
            if change.verdict != "kept":
                log.info("%s %s is %s", change.kind, change.name, change.verdict)

    async def _send(self, it: Deployment) -> None:
        key = f"{it.time}/{it.fingerprint}/{self._app.shared.worker}".encode()
        topic = self._app.own_topics.configs.name
        await self._app.producer.send_and_wait(topic, key, DEPLOYMENT.encode(it), 0)  # type: ignore[call-arg]
