"""Files on S3 and SFTP servers, through fsspec. Every call blocks, so make it in a thread."""

from clients.remote.files import Entry, FileRefused, LeftBehind, RemoteFiles, Unreachable
from clients.remote.s3 import S3Files, check_ca
from clients.remote.sftp import SftpFiles
from models.config.remote import RemotePath
from models.extras import require_installed

__all__ = [
    "Entry",
    "FileRefused",
    "LeftBehind",
    "RemoteFiles",
    "S3Files",
    "SftpFiles",
    "Unreachable",
    "check_ca",
    "require_library",
]


def require_library(path: RemotePath) -> None:
    """Raises UserError, naming the extra to install."""
    for module in ("fsspec", "s3fs" if path.scheme == "s3" else "paramiko"):
        require_installed(module, path.scheme)
