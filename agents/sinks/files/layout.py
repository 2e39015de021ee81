"""What a file format is. It encodes a few records at a time, and later joins those into a file.

with path.open("wb") as file:
    layout.join(file, (layout.encode(records) for records in batches))
"""

from collections.abc import Iterable, Sequence
from typing import BinaryIO, Protocol

from models.outputs import Alert, WindowRow
from models.readings import Reading


class UnfitValue(ValueError):
    """One of the records holds a value that this format cannot."""


class FileRecord(Protocol):
    @property
    def reading(self) -> Reading: ...

    @property
    def output(self) -> WindowRow | Alert | None: ...


class Layout:
    suffix = ""

    def encode(self, records: Sequence[FileRecord]) -> bytes:
        raise NotImplementedError

    def join(self, file: BinaryIO, chunks: Iterable[bytes]) -> None:
        file.writelines(chunks)
