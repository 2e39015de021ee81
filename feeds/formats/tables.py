"""Records that a format has read by column, and the columns of any records."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

from feeds.fields.cells import ABSENT, Cells, SenderRecord
from models.columns import Constant, LazyColumns, joined


class CellTable(Sequence[SenderRecord]):
    """Records that have the same names, at least one. Each is made only if it is asked for."""

    def __init__(self, columns: Mapping[str, Sequence[Any]]) -> None:
        self.columns = columns
        self._size = len(next(iter(columns.values())))

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[SenderRecord]:
        rows = zip(*self.columns.values(), strict=True)
        return map(dict, map(zip, repeat(self.columns), rows))

    def __getitem__(self, at: Any) -> Any:
        found = {name: column[at] for name, column in self.columns.items()}
        return CellTable(found) if isinstance(at, slice) else found


def cells_of(runs: Sequence[Sequence[SenderRecord]]) -> Cells:
    """The records of all these runs, by column."""
    tables = [run for run in runs if type(run) is CellTable]
    if len(tables) < len(runs):
        return Cells.of(list(chain.from_iterable(runs)))
    columns = LazyColumns(
        set().union(*(table.columns for table in tables)),
        lambda name: joined([t.columns.get(name) or Constant(ABSENT, len(t)) for t in tables]),
    )
    return Cells(sum(map(len, tables)), columns)
