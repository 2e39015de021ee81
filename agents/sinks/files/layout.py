"""What a file format is. It encodes a few records at a time, and later joins those into a file.

with path.open("wb") as file:
    layout.join(file, (layout.encode(records) for records in batches))
"""

from collections.abc import Iterable, Sequence
from typing import BinaryIO, Protocol

from models.outputs import Alert, WindowRow
from models.readings import Reading


class FileRecord(Protocol):
    """What a format writes: a reading, with the window row or alert that it may stand for."""

    @property
    def reading(self) -> Reading: ...

    @property
    def output(self) -> WindowRow | Alert | None: ...


class Layout:
    """A file format: `encode` makes a chunk of some records, and `join` a file of chunks."""

    suffix = ""

    def encode(self, records: Sequence[FileRecord]) -> bytes:
        raise NotImplementedError

    def join(self, file: BinaryIO, chunks: Iterable[bytes]) -> None:
        file.writelines(chunks)
