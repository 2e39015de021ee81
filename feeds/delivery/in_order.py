"""Reads the messages of a format whose meaning rests on those before them, as Sparkplug's does.

Each message is read once and in its turn, whichever feeds want it. So they all share the births,
and a feed that is added later needs no new ones.
"""

from collections.abc import Iterable, Iterator

from feeds.delivery.entrance import Entrances
from feeds.fields.cells import Cells, SenderRecord
from feeds.formats.base import BadRow, Read, ReadInOrder
from feeds.formats.single import present
from feeds.memory.births import Births
from feeds.messages import Messages
from models.columns import Rows
from models.readings import Meta


class InOrder:
    """What such formats made of one batch's messages."""

    def __init__(
        self, messages: Messages, sources: Iterable[tuple[Entrances, Rows]], births: Births
    ) -> None:
        readers: dict[int, ReadInOrder] = {}
        for entrances, rows in sources:
            for read in filter(None, (each.decoder.format.read_in_order for each in entrances.all)):
                readers |= dict.fromkeys(rows, read)
        self._found: dict[int, list[SenderRecord | BadRow] | Exception] = {}
        for row, (payload, meta) in enumerate(messages if readers else ()):
            if row in readers:
                try:
                    self._found[row] = readers[row](payload, meta, births)
                except Exception as error:
                    self._found[row] = error

    def read_each(self, rows: Rows) -> tuple[Rows, Cells]:
        """As a format's `read_each` does for these rows' messages."""
        read, records = present(_only_record(self._found[row]) for row in rows)
        return read, Cells.of(records)

    def reader(self, row: int) -> Read:
        """Stands in for the format's `read` of that message."""

        def read(payload: bytes, meta: Meta) -> Iterator[SenderRecord | BadRow]:
            if isinstance(found := self._found[row], Exception):
                raise found
            return iter(found)

        return read


def _only_record(found: list[SenderRecord | BadRow] | Exception) -> SenderRecord | None:
    if isinstance(found, list) and len(found) == 1 and isinstance(found[0], dict):
        return found[0]
    return None
