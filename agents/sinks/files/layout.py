"""What a file format is. It encodes a few records at a time, and later joins those into a file.

with path.open("wb") as file:
    layout.join(file, (layout.encode(events) for events in batches))
"""

from collections.abc import Iterable
from typing import BinaryIO

from agents.sinks.events import Events


class ChunkFormat:
    """A file format: `encode` makes a chunk of some records, and `join` a file of chunks."""

    suffix = ""

    def encode(self, events: Events) -> bytes:
        raise NotImplementedError

    def join(self, file: BinaryIO, chunks: Iterable[bytes]) -> None:
        file.writelines(chunks)
