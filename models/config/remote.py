"""Folders on S3 and SFTP servers, and how to log in to those."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import unquote, urlsplit

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from models.config.base import LocalPath, Names, Secret, Section, from_config_folder

SFTP_PORT = 22

_URL = re.compile(r"(\w[\w+.-]*)://([^/]*)(.*)", re.DOTALL)
_BUCKET = re.compile(r"[\w.-]+")
_OPTION = re.compile(r"\?[\w-]+=")
_FINGERPRINT = re.compile(r"SHA256:[A-Za-z0-9+/]{43}=?|.*\$\{.*")


@dataclass(frozen=True, slots=True)
class RemotePath:
    """A folder, file or pattern on a server. It holds no secret."""

    scheme: str  # s3 or sftp.
    server: str  # A bucket, or user@host with any port.
    path: str  # It is empty, or starts with a slash. It ends with none.
    is_folder: bool = field(default=False, compare=False)  # It was written with a last slash.

    def __str__(self) -> str:
        return f"{self.scheme}://{self.server}{self.path}"

    @property
    def is_in_home(self) -> bool:
        return self.scheme == "sftp" and f"{self.path}/".startswith("/~/")

    @property
    def login(self) -> tuple[str, str, int]:
        """An SFTP server's user, host and port."""
        parts = urlsplit(f"//{self.server}")
        return unquote(parts.username or ""), parts.hostname or "", parts.port or SFTP_PORT


def _location(value: Any, info: ValidationInfo) -> Path | RemotePath:
    """Its messages quote nothing, for a URL may hold a password."""
    if isinstance(value, RemotePath):
        return value
    if not isinstance(value, str | Path):
        raise ValueError("write a path, such as data/trucks or s3://bucket/trucks")
    if not (url := _URL.fullmatch(str(value))):
        return from_config_folder(Path(value), info)
    scheme = "s3" if url[1].lower() == "s3a" else url[1].lower()
    parts = [part for part in url[3].split("/") if part not in ("", ".")]
    remote = RemotePath(scheme, url[2], "".join(f"/{part}" for part in parts), url[3].endswith("/"))
    if scheme not in ("s3", "sftp"):
        raise ValueError("write a folder here, s3://BUCKET/FOLDER or sftp://USER@HOST/FOLDER")
    login = remote.server.rpartition("@")[0]
    if ":" in login or (scheme == "s3" and login) or _OPTION.search(url[3]):
        raise ValueError(f"a path is shown in logs and alerts; put its secrets under `{scheme}`")
    if ".." in parts:
        raise ValueError("write the folder without `..`")
    if not _is_server(remote):
        example = "s3://bucket/folder" if scheme == "s3" else "sftp://user@host:22/folder"
        raise ValueError(f"this is not a URL that we can use; write it like {example}")
    return remote


def _is_server(remote: RemotePath) -> bool:
    if "${" in remote.server:
        return True
    if remote.scheme == "s3":
        return bool(_BUCKET.fullmatch(remote.server))
    try:
        return all(remote.login)
    except ValueError:
        return False


def _endpoint(url: str) -> str:
    if not re.fullmatch(r"https?://[^/@?#\s]+(/[^@?#\s]*)?|\$\{.*", url):
        raise ValueError("write it like https://s3.example.com:9000, with no user or password")
    return url.rstrip("/")


def _fingerprints(texts: list[str]) -> list[str]:
    if not all(map(_FINGERPRINT.fullmatch, texts)):
        raise ValueError("write a fingerprint as `ssh-keygen -l` prints it: SHA256: and 43 letters")
    return [text.rstrip("=") for text in texts]


Location = Annotated[
    Path | RemotePath,
    PlainValidator(_location),
    PlainSerializer(lambda location: str(location)),
    WithJsonSchema({"type": "string", "title": "path or URL"}),
]


class S3(Section):
    """The connection to S3-compatible storage."""

    endpoint: Annotated[str, AfterValidator(_endpoint)] | None = None
    """The server, such as https://minio.example.com:9000. By default, Amazon's."""
    region: str | None = None
    """The bucket's region, where the server needs one."""
    access_key: Secret | None = None
    """By default, what AWS's own tools find: their variables and files, or the machine's role."""
    secret_key: Secret | None = None
    """The secret of `access_key`."""
    session_token: Secret | None = None
    """For temporary keys."""
    ca: LocalPath | None = None
    """Certificates to trust, in place of the usual ones."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if bool(self.access_key) != bool(self.secret_key):
            raise ValueError("give both `access_key` and `secret_key`")
        if self.session_token and not self.access_key:
            raise ValueError("`session_token` would do nothing; add its keys")
        if self.ca and (self.endpoint or "").startswith("http://"):
            raise ValueError("`ca` would do nothing; write https:// in `endpoint`")
        return self


class Sftp(Section):
    """The connection to an SFTP server."""

    password: Secret | None = None
    """The user's password."""
    key: LocalPath | None = None
    """Or a file with the user's private key."""
    passphrase: Secret | None = None
    """What that file is encrypted with."""
    host_key: Annotated[Names, AfterValidator(_fingerprints)] = Field(default_factory=list)
    """The fingerprints that the server's key may have, such as SHA256:uNiVzt…"""
    known_hosts: LocalPath | None = None
    """Or a file that has its key. By default, ~/.ssh/known_hosts and /etc/ssh/ssh_known_hosts."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not (self.password or self.key):
            raise ValueError("give a `password` or a `key`")
        if self.passphrase and not self.key:
            raise ValueError("`passphrase` would do nothing; add its `key`")
        if self.host_key and self.known_hosts:
            raise ValueError("give `host_key` or `known_hosts`, and not both")
        return self


def origin_of(location: Path | RemotePath) -> tuple[str, str, bool] | None:
    """Where a path starts. Only those with one origin show whether one lies within another."""
    if isinstance(location, Path):
        return None
    return location.scheme, location.server, location.is_in_home


def check_access(path: Path | RemotePath, **given: S3 | Sftp | None) -> None:
    """Raises ValueError unless the sections, by their schemes, are those that the path needs."""
    scheme = path.scheme if isinstance(path, RemotePath) else None
    if scheme and scheme not in given:
        raise ValueError(f"{scheme}:// is only for sources; use a folder here, or s3://")
    if scheme == "sftp" and not given[scheme]:
        raise ValueError("add `sftp`, with a `password` or a `key`")
    for name, section in given.items():
        if section and name != scheme and "${" not in str(path):
            raise ValueError(f"`{name}` would do nothing; write `path` as {name}://...")
