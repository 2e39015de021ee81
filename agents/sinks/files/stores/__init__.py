"""Where a `files` sink keeps its files: on a disk, or in a bucket."""

from pathlib import Path

from agents.sinks.files.stores.base import FileStore, FolderBusy
from agents.sinks.files.stores.bucket import BucketStore
from agents.sinks.files.stores.disk import DiskStore
from models.config.sinks import FilesSink

__all__ = ["FileStore", "FolderBusy", "store_of"]


def store_of(sink: FilesSink) -> FileStore:
    """It touches nothing yet."""
    return DiskStore(sink.path) if isinstance(sink.path, Path) else BucketStore(sink.path, sink.s3)
