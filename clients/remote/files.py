"""What is the same for every kind of file server."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import IO, NamedTuple

from models.faults import UserError


class Unreachable(UserError):
    """The server is away, or does not let us in. The message holds no secret."""


class FileRefused(UserError):
    """The server works, but will not do that with this file or folder."""


class LeftBehind(FileRefused):
    """A file that was to be moved has been copied, but may not be removed."""


class Entry(NamedTuple):
    """A file or a folder, as a server lists it."""

    path: str
    is_folder: bool
    size: int = 0
    modified: datetime | None = None  # By the server's clock.
    tag: str = ""  # Where the server has one, it changes with the content.

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class RemoteFiles:
    """One server's files. Calls raise Unreachable, FileRefused or FileNotFoundError."""

    root: str  # The path that the config names, as the calls take it.

    def entries(self, folder: str) -> list[Entry]:
        raise NotImplementedError

    def file(self, path: str) -> Entry | None:
        """Just as `entries` would give it. None if no file has that name."""
        raise NotImplementedError

    def is_folder(self, path: str) -> bool:
        raise NotImplementedError

    def open(self, path: str, *, whole: bool = False) -> IO[bytes]:
        """Use the file within `explained`. `whole` says that it will be read from start to end."""
        raise NotImplementedError

    def move(self, path: str, target: str) -> None:
        raise NotImplementedError

    def remove(self, path: str) -> None:
        """One that is missing is no error."""
        raise NotImplementedError

    def close(self) -> None:
        """The next call connects again."""

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, UserError):
            raise
        except Exception as error:  # The libraries' errors have no common base.
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> Exception:
        raise NotImplementedError


def reason_of(error: BaseException) -> str:
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(str(text).split()).rstrip(".:")
