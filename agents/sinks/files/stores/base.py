"""What a `files` sink needs of the place that holds its files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, BinaryIO, TypeVar

from agents.sinks.interface import Unavailable

T = TypeVar("T")


class FolderBusy(Unavailable):
    """Somebody else has the folder's lock."""

    def __init__(self) -> None:
        super().__init__("`replay --replace` is at work on the folder")


class FileStore(ABC):
    """A sink's folder. Names are relative to it, with slashes. Every call blocks.

    A folder that is missing holds nothing. A file that is missing raises FileNotFoundError.
    """

    tidy_every_s: float  # How often each task looks for a replacement that was left half done.

    @abstractmethod
    def shown(self, name: str = "") -> str:
        """For a message."""

    @abstractmethod
    def children(self, folder: str) -> tuple[list[str], list[str]]:
        """The last parts of the names of its files, and of its folders."""

    @abstractmethod
    def files(self, folder: str = "") -> list[str]:
        """Those in a folder, at any depth, in order."""

    @abstractmethod
    def exists(self, name: str) -> bool:
        """Of a file."""

    @abstractmethod
    def reading(self, name: str) -> AbstractContextManager[IO[bytes]]:
        """For reading a small part."""

    @abstractmethod
    def fetch(self, names: Sequence[str], scratch: Path) -> list[Path]:
        """The files on this machine. Any that must be copied here go below `scratch`."""

    @abstractmethod
    def fetched(self, name: str) -> AbstractContextManager[Path]:
        """One file on this machine, for a while."""

    @abstractmethod
    def spool(self) -> IO[bytes]:
        """A nameless file, which dies with the process."""

    @abstractmethod
    def writing(self, name: str) -> AbstractContextManager[BinaryIO]:
        """The file will outlast a crash once it has been passed to `sync`."""

    @abstractmethod
    def sync(self, names: Collection[str]) -> None:
        """Make it last that these were written, moved or removed."""

    @abstractmethod
    def publish(self, staged: str) -> None:
        """Move a staged folder's files into place. Safe to repeat, and in two workers at once."""

    @abstractmethod
    def put_in_place(self, copy: str, name: str) -> None:
        """Have a copy replace a file, if that is still there. An empty copy removes it."""

    @abstractmethod
    def remove_folder(self, folder: str) -> None:
        """With all that it holds."""

    @abstractmethod
    def locked(self, name: str, *, alone: bool) -> AbstractContextManager[None]:
        """A lock that does not long outlast its process. Raises FolderBusy, and does not wait."""

    @abstractmethod
    def database(self, name: str, *, newest: bool) -> Path:
        """Where to open a SQLite file. Unless `newest`, a copy from an earlier call will do."""

    @abstractmethod
    def save_database(self, name: str) -> None:
        """Make what was committed there the folder's, in one step."""

    def each(self, action: Callable[[T], object], items: Iterable[T]) -> None:
        """As many at a time as is worth while."""
        for item in items:
            action(item)

    def touch(self, name: str) -> None:
        with self.writing(name):
            pass
