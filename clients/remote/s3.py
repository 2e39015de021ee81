"""A bucket on S3, or on a server that speaks its protocol."""

import asyncio
import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, BinaryIO

from clients.remote.files import Entry, FileRefused, LeftBehind, RemoteFiles, Unreachable, reason_of
from clients.tls import tls_context
from models.config.base import Tls
from models.config.remote import S3, RemotePath
from models.extras import require
from models.faults import UserError

_PART_BYTES = 8 * 2**20  # Of an upload, and so what one holds in memory.
_READ_AHEAD_BYTES = 2**16
_CONNECT_S, _ANSWER_S = 10, 60
_CLOSE_S = 0.1
_VERSION_MARK = "?versionId="  # s3fs cuts a name there, and so would take another file for it.
_TRIES = 2  # For a connection that was closed while idle. Whoever calls does the real retrying.
_REQUEST = re.compile(r'(https?://[^/\s"]+)[^\s"]*')  # One outage should have one wording.


class S3Files(RemoteFiles):
    """A bucket, for any number of threads. Paths start with its name."""

    def __init__(self, location: RemotePath, access: S3 | None) -> None:
        self.root = f"{location.server}{location.path}"
        self._bucket, self._access = location.server, access or S3()

    def entries(self, folder: str) -> list[Entry]:
        """A folder is only the start of its files' names, so one that has none is not missing."""
        return [it for it in self._starting_with(f"{folder}/", Delimiter="/") if it.name]

    def find(self, folder: str) -> list[Entry]:
        """The files in a folder and those within it."""
        return [it for it in self._starting_with(f"{folder}/") if it.name]

    def file(self, path: str) -> Entry | None:
        """A HEAD would take a missing bucket for a missing file, and may round the time."""
        first = next(self._starting_with(path, MaxKeys=1), None)
        return first if first and first.path == path else None

    def is_folder(self, path: str) -> bool:
        return any(self._starting_with(f"{path}/", MaxKeys=1))

    def open(self, path: str, *, whole: bool = False) -> IO[bytes]:
        if _VERSION_MARK in path:
            raise FileRefused(f"its name has `{_VERSION_MARK}` in it; rename it")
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
        try:
            self.remove(path)
        except FileRefused as refusal:
            raise LeftBehind(str(refusal)) from None

    def remove(self, path: str) -> None:
        with self.explained(), suppress(FileNotFoundError):
            self._fs().rm_file(path)

    def _starting_with(self, start: str, **how: Any) -> Iterator[Entry]:
        """fsspec's listings cannot stop early, and ask about names outside the folder."""
        how |= {"Bucket": self._bucket, "Prefix": start.partition("/")[2]}
        while True:
            with self._bucket_explained():
                page = self._fs().call_s3("list_objects_v2", **how)
            for it in page.get("Contents", ()):
                path = f"{self._bucket}/{it['Key']}"
                yield Entry(path, False, it["Size"], it["LastModified"], it.get("ETag", ""))
            for it in page.get("CommonPrefixes", ()):
                yield Entry(f"{self._bucket}/{it['Prefix'][:-1]}", True)
            if not page.get("IsTruncated"):
                return
            how["ContinuationToken"] = page["NextContinuationToken"]

    @contextmanager
    def _bucket_explained(self) -> Iterator[None]:
        try:
            with self.explained():
                yield
        except FileNotFoundError:
            remedy = "make it, or check `path`"
            if self._access.endpoint:
                remedy += ", and that `endpoint` is the S3 server's address with no bucket in it"
            raise Unreachable(f"there is no bucket {self._bucket}; {remedy}") from None

    def _fs(self) -> Any:
        return _file_system(self._access)

    def _explain(self, error: Exception) -> Exception:
        reason = _REQUEST.sub(r"\1", reason_of(error))
        no_keys = require("botocore.exceptions", "s3").NoCredentialsError
        if not self._access.access_key and isinstance(error, PermissionError | no_keys):
            _file_system.cache_clear()  # A client looks for its keys only once.
        if isinstance(error, PermissionError):
            return FileRefused(f"{reason}; check the keys under `s3`, and what they may do")
        if isinstance(error, require("s3fs.utils", "s3").FileExpired):
            return FileNotFoundError(errno.ENOENT, "it was replaced while it was read")
        if isinstance(error, no_keys):
            return Unreachable("there are no keys; give `access_key` and `secret_key` under `s3`")
        # A bad request, as for an object under a key of its own, must not hold up the others.
        is_answer = isinstance(error, OSError) and error.errno == errno.EINVAL
        return FileRefused(reason) if is_answer else Unreachable(reason)


def check_ca(access: S3 | None) -> None:
    """Raises UserError, which names the file, as the library's error would not."""
    if access and access.ca:
        tls_context(Tls.model_construct(ca=access.ca))


@cache
def _file_system(access: S3) -> Any:
    try:
        check_ca(access)
    except UserError as error:
        raise Unreachable(str(error)) from None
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
    fs.close_session = _close_client
    return fs


def _close_client(loop: asyncio.AbstractEventLoop, client: Any) -> None:
    """Closes a collected client on its own loop. s3fs would use ours, and log a traceback."""
    with suppress(Exception):
        asyncio.run_coroutine_threadsafe(client.__aexit__(None, None, None), loop).result(_CLOSE_S)
