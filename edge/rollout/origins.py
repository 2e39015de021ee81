"""Where an edge's config comes from, and the origin that is a file on the device."""

from contextlib import suppress
from pathlib import Path
from typing import Protocol

from clients.edits import LOOK_S
from edge.rollout.needs import files_read_at_start
from edge.rollout.versions import ConfigVersion, RolloutState
from models.config import Config
from models.config.document import MAX_BYTES, Document
from models.config.loader import Role, load_document
from models.faults import ConfigError
from models.onnx_files import file_digest


class ConfigOrigin(Protocol):
    """A config's file or URL, with whatever the device keeps of it. Its calls may block."""

    file: Path  # The config's own relative paths start beside it.
    afresh: str  # How the operator makes an edge take a config that it would refuse as an edit.

    @property
    def outage(self) -> str | None:
        """Why it has been out of reach for some time."""

    def shown(self, problem: str) -> str:
        """For the log, with the config named as its operator knows it."""

    def state(self) -> RolloutState:
        """As of a start that is no restart in place."""

    def save(self, state: RolloutState) -> None: ...

    def pause_s(self) -> float:
        """Until the next look."""

    def look(self) -> ConfigVersion | None: ...

    def stage(self, version: ConfigVersion) -> Document:
        """The version that was looked at last, ready to be checked. Raises ConfigError."""

    def install(self, version: ConfigVersion) -> Document:
        """A version, with its files put where the running edge reads them. Raises ConfigError."""


class FileOrigin:
    """A file that the operator edits in place. Only a restart in place remembers the last one."""

    afresh = "restart the edge"
    outage: str | None = None

    def __init__(self, file: Path) -> None:
        self.file = file
        self._parsed: tuple[bytes, Config | None] = (b"", None)

    def shown(self, problem: str) -> str:
        return problem

    def state(self) -> RolloutState:
        return RolloutState(self._version(Document.read(self.file).content))

    def save(self, state: RolloutState) -> None:
        pass

    def pause_s(self) -> float:
        return LOOK_S

    def look(self) -> ConfigVersion:
        try:
            with self.file.open("rb") as stream:
                return self._version(stream.read(MAX_BYTES + 1))
        except OSError as error:
            return ConfigVersion(b"", problem=f"{self.file.name} cannot be read: {error.strerror}")

    def stage(self, version: ConfigVersion) -> Document:
        return Document.parse(version.content, self.file)

    install = stage

    def _version(self, content: bytes) -> ConfigVersion:
        if content != self._parsed[0]:
            self._parsed = content, None
            with suppress(ConfigError):
                loaded = load_document(Document.parse(content, self.file), Role.EDGE)
                self._parsed = content, loaded.config
        files = files_read_at_start(config) if (config := self._parsed[1]) else []
        return ConfigVersion(content, {str(file): file_digest(file) for file in files})
