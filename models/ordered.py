"""The readings of some packs as one table, whose rows are in the readings' order."""

from collections.abc import Callable, Iterable

from models.blocks import Block
from models.columns import Column, Selection, joined, rising
from models.packs import Pack


class OrderedBlocks:
    """Makes a column of all the packs' readings from one for each block. Notices are left out."""

    def __init__(self, packs: Iterable[Pack]) -> None:
        self.blocks: list[Block] = []
        order: list[int] = []
        is_interleaved = False
        for pack in packs:
            rows = range(len(order), len(order) + sum(map(len, pack.blocks)))
            self.blocks += pack.blocks
            if len(pack.blocks) > 1:
                places = [place for block in pack.blocks for place in block.places]
                order += [rows[row] for row in rising(places)]
                is_interleaved = True
            else:
                order += rows
        self._size = len(order)
        self._select = Selection(order) if is_interleaved else None

    def __len__(self) -> int:
        return self._size

    def column(self, of: Callable[[Block], Column]) -> Column:
        parts = list(map(of, self.blocks))
        if len(parts) < 2:
            return parts[0] if parts else ()
        return self._select(joined(parts)) if self._select else joined(parts)
