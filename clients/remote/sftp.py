"""An SFTP server, which is told nothing until its host key is known to be right."""

import io
import threading
from contextlib import suppress
from typing import IO, Any

from clients.remote.files import Entry, FileRefused, RemoteFiles, Unreachable, reason_of
from clients.remote.host_keys import HostKeyCheck
from models.config.remote import RemotePath, Sftp
from models.extras import require

ANSWER_S = 30
_CONNECT_S = 10
_KEEPALIVE_S = 15


class SftpFiles(RemoteFiles):
    """One connection, for one thread at a time. It is made again after a failure."""

    def __init__(self, location: RemotePath, access: Sftp) -> None:
        self._user, self._host, self._port = location.login
        self._access = access
        self.root = f".{location.path[2:]}" if location.is_in_home else location.path
        self._connected: Any = None

    def entries(self, folder: str) -> list[Entry]:
        with self.explained():
            found = self._fs().ls(folder or "/", detail=True)
        followed = (self._followed(it) if it["type"] == "link" else _entry(it) for it in found)
        return [entry for entry in followed if entry]

    def file(self, path: str) -> Entry | None:
        entry = self._entry_at(path)
        return entry if entry and not entry.is_folder else None

    def is_folder(self, path: str) -> bool:
        entry = self._entry_at(path)
        return bool(entry and entry.is_folder)

    def open(self, path: str, *, whole: bool = False) -> IO[bytes]:
        with self.explained():
            file = self._fs().open(path, "rb")
            if whole:
                file.prefetch()  # Or each 32 kB would wait for a round trip.
        return io.BufferedReader(_StandardFile(file))

    def move(self, path: str, target: str) -> None:
        with self.explained():
            self._fs().makedirs(target.rpartition("/")[0], exist_ok=True)
            self._fs().ftp.rename(path, target)  # fsspec's needs an extension, and overwrites.

    def remove(self, path: str) -> None:
        with self.explained(), suppress(FileNotFoundError):
            self._fs().ftp.remove(path)

    def close(self) -> None:
        connected, self._connected = self._connected, None
        if connected:
            connected.client.close()

    def _followed(self, link: dict[str, Any]) -> Entry | None:
        """A link to a folder is passed over, since it may lead in a circle."""
        with suppress(FileRefused):
            return self.file(link["name"])
        return None

    def _entry_at(self, path: str) -> Entry | None:
        with self.explained(), suppress(FileNotFoundError):
            return _entry(self._fs().info(path))
        return None

    def _fs(self) -> Any:
        if self._connected and not self._is_connected():  # Servers drop those that idle.
            self.close()
        self._connected = self._connected or self._connect()
        return self._connected

    def _is_connected(self) -> bool:
        channel = self._connected and self._connected.ftp.get_channel()
        return bool(channel and not channel.closed and channel.get_transport().is_active())

    def _connect(self) -> Any:
        access, check = self._access, HostKeyCheck(self._host, self._port, self._access)
        # Not every step of a login has a time limit of its own.
        deadline = threading.Timer(_CONNECT_S + ANSWER_S, check.hang_up)
        deadline.daemon = True
        deadline.start()
        try:
            fs = require("fsspec.implementations.sftp", "sftp").SFTPFileSystem(
                self._host,
                port=self._port,
                username=self._user,
                password=access.password and access.password.get_secret_value(),
                pkey=self._private_key(),
                host_key_policy=check.policy(),
                disabled_algorithms={"keys": check.unknown_algorithms()},
                allow_agent=False,
                look_for_keys=False,
                timeout=_CONNECT_S,
                skip_instance_cache=True,
            )
        except BaseException:
            check.hang_up()
            raise
        finally:
            deadline.cancel()
        fs.ftp.get_channel().settimeout(ANSWER_S)
        fs.client.get_transport().set_keepalive(_KEEPALIVE_S)
        return fs

    def _private_key(self) -> Any:
        if not (file := self._access.key):
            return None
        paramiko, secret = require("paramiko", "sftp"), self._access.passphrase
        try:
            return paramiko.PKey.from_path(file, secret and secret.get_secret_value().encode())
        except OSError as error:
            raise Unreachable(f"cannot read the key {file}: {error.strerror}") from None
        except (ValueError, TypeError, paramiko.SSHException, paramiko.UnknownKeyType):
            raise Unreachable(
                f"{file} is no private key in OpenSSH's or PEM's format, or `passphrase` is not its"
            ) from None

    def _explain(self, error: Exception) -> Exception:
        is_an_answer = isinstance(error, OSError) and not isinstance(error, TimeoutError)
        if is_an_answer and self._is_connected():
            return FileRefused(reason_of(error))
        self.close()
        if isinstance(error, UnicodeDecodeError):
            name = error.object.decode(errors="backslashreplace")
            return Unreachable(f"the name of the file {name} there is not UTF-8; rename it")
        if isinstance(error, require("paramiko", "sftp").AuthenticationException):
            return Unreachable(f"it refuses the user {self._user}; check `password` or `key`")
        if isinstance(error, TimeoutError | EOFError):
            return Unreachable("the server stopped answering")
        return Unreachable(reason_of(error))


class _StandardFile(io.RawIOBase):
    """paramiko's file with the interface of Python's, whose `seek` gives the position."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        some = self._file.read(len(buffer))
        buffer[: len(some)] = some
        return len(some)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._file.seek(offset, whence)
        return int(self._file.tell())

    def close(self) -> None:
        super().close()
        with suppress(Exception):  # The connection is lost, and the file closed with it.
            self._file.close()


def _entry(info: dict[str, Any]) -> Entry:
    return Entry(info["name"], info["type"] == "directory", info["size"] or 0, info["mtime"])
