"""A bucket on S3, or on a server that speaks its protocol."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, BinaryIO

from clients.remote.files import Entry, FileRefused, RemoteFiles, Unreachable, reason_of
from models.config.remote import S3, RemotePath
from models.extras import require

_PART_BYTES = 8 * 2**20  # Of an upload, and so what one holds in memory.
_READ_AHEAD_BYTES = 2**16
_CONNECT_S, _ANSWER_S = 10, 60
_TRIES = 2  # For a connection that was closed while idle. Whoever calls does the real retrying.
_REQUEST = re.compile(r'(https?://[^/\s"]+)[^\s"]*')  # One outage should have one wording.


class S3Files(RemoteFiles):
    """A bucket, for any number of threads. Paths start with its name."""

    def __init__(self, location: RemotePath, access: S3 | None) -> None:
        self.root = f"{location.server}{location.path}"
        self._bucket, self._access = location.server, access or S3()

    def entries(self, folder: str) -> list[Entry]:
        """A folder is only the start of its files' names, so one that has none is not missing."""
        if folder != self._bucket:  # For an empty one, `ls` would go on to list its parent.
            return [
                it for it in self._starting_with(f"{folder}/", maxdepth=1, withdirs=True) if it.name
            ]
        with self._bucket_explained():
            return list(map(_entry, self._fs().ls(folder, detail=True)))

    def find(self, folder: str) -> list[Entry]:
        """The files in a folder and those within it."""
        return [it for it in self._starting_with(f"{folder}/") if it.name]

    def entry(self, path: str) -> Entry | None:
        with self.explained(), suppress(FileNotFoundError):
            return _entry(self._fs().info(path))
        return None

    def file(self, path: str) -> Entry | None:
        """In one request. Unlike `entry`, it does not take a missing bucket for a missing file."""
        return next((it for it in self._starting_with(path) if it.path == path), None)

    def open(self, path: str, *, whole: bool = False) -> IO[bytes]:
        with self.explained():
            file: IO[bytes] = self._fs().open(path, "rb", block_size=_READ_AHEAD_BYTES)
        return file

    def download(self, path: str, target: Path) -> None:
        with self.explained():
            self._fs().get_file(path, str(target))

    @contextmanager
    def writing(self, path: str) -> Iterator[BinaryIO]:
        """The file appears whole, and only if this ends with no error."""
        with self._bucket_explained():
            file = self._fs().open(path, "wb", block_size=_PART_BYTES)
            try:
                yield file
                file.close()
            except BaseException:
                file.closed = True  # Or it would be finished when it is collected.
                with suppress(Exception):
                    file.discard()
                raise

    def copy(self, path: str, target: str) -> None:
        """The server does it, with what the file holds at that moment."""
        with self.explained():
            self._fs().cp_file(path, target)

    def move(self, path: str, target: str) -> None:
        self.copy(path, target)
        self.remove(path)

    def _starting_with(self, start: str, **how: Any) -> list[Entry]:
        key = start.partition("/")[2]
        with self._bucket_explained():
            found = self._fs().find(self._bucket, prefix=key, detail=True, **how)
        return list(map(_entry, found.values()))

    @contextmanager
    def _bucket_explained(self) -> Iterator[None]:
        try:
            with self.explained():
                yield
        except FileNotFoundError:
            raise Unreachable(
                f"there is no bucket {self._bucket}; make it, or check `path`"
            ) from None

    def _fs(self) -> Any:
        return _file_system(self._access)

    def _explain(self, error: Exception) -> Exception:
        reason = _REQUEST.sub(r"\1", reason_of(error))
        if isinstance(error, PermissionError):
            return FileRefused(f"{reason}; check the keys under `s3`, and what they may do")
        if isinstance(error, require("s3fs.utils", "s3").FileExpired):
            return FileNotFoundError(errno.ENOENT, "it was replaced while it was read")
        if isinstance(error, require("botocore.exceptions", "s3").NoCredentialsError):
            return Unreachable("there are no keys; give `access_key` and `secret_key` under `s3`")
        return Unreachable(reason)


@cache
def _file_system(access: S3) -> Any:
    secrets = (access.access_key, access.secret_key, access.session_token)
    key, secret, token = (it and it.get_secret_value() for it in secrets)
    config = {
        "connect_timeout": _CONNECT_S,
        "read_timeout": _ANSWER_S,
        "retries": {"total_max_attempts": 1},
    }
    if access.endpoint:  # Many other servers refuse the checksums that Amazon has added.
        config["request_checksum_calculation"] = "when_required"
        config["response_checksum_validation"] = "when_required"
    fs = require("s3fs", "s3").S3FileSystem(
        endpoint_url=access.endpoint,
        key=key,
        secret=secret,
        token=token,
        client_kwargs={"region_name": access.region, "verify": access.ca and str(access.ca)},
        config_kwargs=config,
        fixed_upload_size=True,  # Cloudflare's R2 takes no other.
        max_concurrency=1,
        use_listings_cache=False,
        skip_instance_cache=True,
    )
    fs.retries = _TRIES
    return fs


def _entry(info: dict[str, Any]) -> Entry:
    if info["type"] == "directory":
        return Entry(info["name"], True)
    return Entry(info["name"], False, info["size"], info["LastModified"], info.get("ETag", ""))
