"""The app that a plugin gets when Python imports it directly, as a unit test or a script does."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

from agents.plugins.channels import TopicChannel
from agents.plugins.testing import LocalTask
from agents.runtime.task import current_task
from app.worker.faust_app import HeadwaterApp
from models.config.document import Document
from models.config.loader import Role, load_config, load_document
from models.extensions import Extensions
from models.faults import UserError

_SET_CONFIG = "set HEADWATER_CONFIG to the config that lists this file under `plugins`"


class StandaloneApp(HeadwaterApp):
    """An app that runs no stage. Its tables are in memory, and with no config it has no Kafka."""

    def __init__(self, extensions: Extensions) -> None:
        if file := os.environ.get("HEADWATER_CONFIG"):
            loaded = load_config(Path(file), Role.OFFLINE)
        else:
            loaded = load_document(Document.parse("name: test", Path()), Role.OFFLINE)
        super().__init__(loaded, extensions)
        self.test_task = LocalTask(self)
        self._has_config, self._unset = bool(file), loaded.unset

    def record(self, feed: str) -> Any:
        if not self._has_config:
            raise UserError(f"a feed's fields are in the config; {_SET_CONFIG}")
        return super().record(feed)

    async def declare(self, channel: TopicChannel) -> None:
        if not current_task.get():
            if not self._has_config:
                raise UserError(f"there is no Kafka to send to; mock the topic, or {_SET_CONFIG}")
            if unset := [it for it in self._unset if it.path[:1] in (("name",), ("kafka",))]:
                raise UserError(str(unset[0]))
        await super().declare(channel)

    def main(self) -> NoReturn:
        """`python plugin.py COMMAND` is `faust -A app COMMAND`."""
        script = Path(sys.argv[0]).resolve()
        if script not in [file.resolve() for file in self.shared.config.plugins]:
            _exit(f"no config runs {script.name}; {_SET_CONFIG}")
        os.execv(sys.executable, [sys.executable, "-P", "-m", "faust", "-A", "app", *sys.argv[1:]])

    def worker_init(self) -> NoReturn:
        _exit(f"a plugin is no app of its own; run `faust -A app`, and {_SET_CONFIG}")

    def _require(self, kind: str, name: str, known: Iterable[str]) -> None:
        if self._has_config:
            super()._require(kind, name, known)


def _exit(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)
