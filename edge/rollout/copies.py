"""The device's copy of a fetched config, from which it starts with no network.

    STATE/config-copies/URL-DIGEST/N/    N tells apart the edges that share STATE
        state          which version is good, and which was refused
        served         what the server last said of each file
        objects/       each file of those versions, named by its SHA-256
        running/       copies of the objects, under the names that the running config uses
        staged/        the same, for the version that is being looked at
        running.yaml   the running config, for the operator to read

Objects are synced before `state` names them, and `state` is replaced whole. The rest is made again
from those two at each start, so a power cut at any moment leaves a version that is whole.
"""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, TypeVar

from edge import log
from edge.rollout.server import ServedFile
from edge.rollout.versions import ROLLOUT_STATE, ConfigVersion, EdgeIdentity, RolloutState
from edge.spool.lock import lock
from models.config.document import Document
from models.config.loader import Role, load_document
from models.faults import ConfigError, UserError
from models.onnx_files import file_digest
from models.outputs import stable_id
from models.versioned import Codec, NewerFormat, UnreadableRecord

T = TypeVar("T")

COPIES = "config-copies"
_SERVED: Codec[dict[str, ServedFile]] = Codec("served files", dict[str, ServedFile])


class ConfigCopy:
    """One edge's folder of versions. `file` is where its config would be, were it on the device."""

    def __init__(self, folder: Path, file: Path) -> None:
        self.folder, self.file = folder, file
        self.running, self.staged = folder / "running", folder / "staged"
        self._objects = folder / "objects"

    def state(self) -> RolloutState:
        """Without any version whose files are damaged."""
        state = self.stored()
        if state.previous and not self._is_whole(state.previous):
            state.previous = None
        if state.good and not self._is_whole(state.good):
            log.error("the config's copy in %s is damaged", self.folder)
            state.good, state.previous = state.previous, None
        return state

    def save(self, state: RolloutState) -> None:
        self._write("state", ROLLOUT_STATE.encode(state))

    def served(self) -> dict[str, ServedFile]:
        stored = self._read("served", _SERVED) or {}
        return {name: it for name, it in stored.items() if self._has(it.digest)}

    def save_served(self, served: dict[str, ServedFile]) -> None:
        self._write("served", _SERVED.encode(served))

    def object(self, digest: str) -> Path:
        return self._objects / digest

    @contextmanager
    def download(self) -> Iterator[IO[bytes]]:
        """A file that vanishes, unless it is given to `keep` or renamed."""
        with tempfile.NamedTemporaryFile(dir=self._objects, delete=False) as file:
            try:
                yield file
            finally:
                Path(file.name).unlink(missing_ok=True)

    def keep(self, download: IO[bytes], digest: str) -> None:
        if not self._has(digest):
            _sync(download)
            Path(download.name).replace(self.object(digest))
            _sync_folder(self._objects)

    def forget_all_but(self, digests: Collection[str]) -> None:
        for file in self._objects.iterdir():
            if file.name not in digests:
                file.unlink()

    def lay_out(self, folder: Path, files: Mapping[str, str]) -> None:
        """Make a folder hold these files and no others. Each is replaced at a stroke.

        They are not links, as ONNX refuses weights that are.
        """
        wanted = {folder / name: it for name, it in files.items() if it}
        for found in sorted(folder.rglob("*"), reverse=True):
            if found.is_dir() and not any(found.iterdir()):
                found.rmdir()
            elif not found.is_dir() and found not in wanted:
                found.unlink()
        for path, digest in wanted.items():
            if file_digest(path) != digest:
                path.parent.mkdir(parents=True, exist_ok=True)
                with self.download() as file:
                    Path(shutil.copyfile(self.object(digest), file.name)).replace(path)

    def show(self, version: ConfigVersion) -> None:
        file = self.folder / "running.yaml"
        with suppress(OSError):  # An edge on a full disk must still start.
            if not file.exists() or file.read_bytes() != version.content:
                file.write_bytes(version.content)

    def document(self, version: ConfigVersion, folder: Path) -> Document:
        return Document.parse(version.content, self.file).with_data_in(folder)

    def is_ours(self) -> bool:
        if not ((state := self.stored()).good and state.identity):
            return False
        try:
            loaded = load_document(self.document(state.good, self.running), Role.EDGE)
        except ConfigError:
            return False
        return EdgeIdentity.of(loaded.config) == state.identity

    def lock(self) -> bool:
        self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)  # A config may hold secrets.
        self._objects.mkdir(parents=True, exist_ok=True)
        try:
            self._held = lock(self.folder / "copy", patience_s=0)
        except UserError:
            return False
        for folder in (self.folder.parent, self.folder.parent.parent, self.file.parent):
            _sync_folder(folder)
        return True

    def fill_from(self, other: "ConfigCopy") -> None:
        if not (good := other.stored().good):
            return
        with suppress(OSError):  # Its own edge may be changing it.
            for digest in filter(None, good.files.values()):
                shutil.copyfile(other.object(digest), self.object(digest))
            self.save(RolloutState(good))

    def stored(self) -> RolloutState:
        return self._read("state", ROLLOUT_STATE) or RolloutState()

    def _is_whole(self, version: ConfigVersion) -> bool:
        return all(map(self._has, filter(None, version.files.values())))

    def _has(self, digest: str) -> bool:
        return file_digest(self.object(digest)) == digest

    def _read(self, name: str, codec: Codec[T]) -> T | None:
        try:
            return codec.decode((self.folder / name).read_bytes())
        except (FileNotFoundError, NotADirectoryError, UnreadableRecord, NewerFormat):
            return None  # It can all be fetched again.

    def _write(self, name: str, content: bytes) -> None:
        with self.download() as file:
            file.write(content)
            _sync(file)
            Path(file.name).replace(self.folder / name)
        _sync_folder(self.folder)


def find_copy(file: Path, address: str) -> ConfigCopy | None:
    """The copy of the edge that this process's variables describe."""
    return next((it for it in _copies(file, address) if it.is_ours()), None)


def claim_copy(file: Path, address: str) -> ConfigCopy:
    """The same, or a new one, for this process alone until it ends."""
    try:
        if found := find_copy(file, address):
            if not found.lock():
                raise UserError(f"another edge is using {found.folder}; stop it first")
            return found
        numbered = (ConfigCopy(_folder(file, address) / str(number), file) for number in count(1))
        new = next(it for it in numbered if not it.stored().identity and it.lock())
        for other in _copies(file, address):
            if not new.stored().good:  # As when the host's name has changed, with no network.
                new.fill_from(other)
        return new
    except OSError as error:
        raise UserError(
            f"cannot keep the config's copy in {file.parent}: {error.strerror}; "
            "name a folder that the edge may write to with --state"
        ) from None


def _copies(file: Path, address: str) -> list[ConfigCopy]:
    return [ConfigCopy(folder, file) for folder in sorted(_folder(file, address).glob("*"))]


def _folder(file: Path, address: str) -> Path:
    return file.parent / COPIES / stable_id(address)[:8]


def _sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
