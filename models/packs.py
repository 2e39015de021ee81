"""Packs: readings and notices in order. A record of NAME.readings holds one."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, groupby, islice, repeat
from operator import itemgetter
from typing import Any, Self, TypeVar

from models.blocks import Block
from models.columns import mapped, picked, rising, rows_where
from models.readings import Item, Reading

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class Pack:
    """A block for each feed's readings, and the notices, with places that put them all in order.

    Of equal places, that of the earlier block comes first, and a notice's last.
    """

    blocks: list[Block] = field(default_factory=list)
    notices: list[tuple[int, Any]] = field(default_factory=list)  # With their places, in order.

    @classmethod
    def of(cls, items: Iterable[Item]) -> Self:
        return cls.placed(enumerate(items))

    @classmethod
    def placed(cls, items: Iterable[tuple[int, Any]]) -> Self:
        """From items that come with their places, in order."""
        pack = cls()
        alike: defaultdict[object, list[tuple[int, Reading]]] = defaultdict(list)
        for placed in items:
            if isinstance(item := placed[1], Reading):
                alike[item.feed, item.group, *item.data].append(placed)
            else:
                pack.notices.append(placed)
        for places, readings in (zip(*each, strict=True) for each in alike.values()):
            pack.blocks.append(Block.of(readings, places))
        return pack

    def __len__(self) -> int:
        return sum(map(len, self.blocks)) + len(self.notices)

    def __iter__(self) -> Iterator[Item]:
        return self.in_order(Block.readings, [notice for _, notice in self.notices])

    def in_order(
        self, rows_of: Callable[[Block], Iterable[T]], notices: Iterable[T]
    ) -> Iterator[T]:
        """What `rows_of` gives for each reading, and `notices` for each notice."""
        parts = [iter(rows_of(block)) for block in self.blocks] + [iter(notices)]
        return map(next, picked(parts, self._order(self.blocks)))

    def runs(
        self, rows_of: Callable[[Block], Iterable[T] | None], longest: int = 2**31
    ) -> Iterator[tuple[Block, Iterable[T]] | tuple[None, Any]]:
        """In order, each notice, and each stretch of one block with what `rows_of` gives for it.

        A block for which that is None is left out. Each stretch must be read to its end.
        """
        wanted = [(b, iter(rows)) for b in self.blocks if (rows := rows_of(b)) is not None]
        blocks, notices = [block for block, _ in wanted], map(itemgetter(1), self.notices)
        if len(blocks) == 1 and not self.notices:
            stretches: Iterable[tuple[int, int]] = [(0, len(blocks[0]))]
        else:
            stretches = ((part, len(list(run))) for part, run in groupby(self._order(blocks)))
        for part, size in stretches:
            if part == len(blocks):
                yield from ((None, notice) for notice in islice(notices, size))
                continue
            block, its_rows = wanted[part]
            for left in range(size, 0, -longest):
                yield block, islice(its_rows, min(left, longest))

    def readings(self, feeds: Container[str] | None = None) -> list[Reading]:
        return list(self.of_feeds(feeds).in_order(Block.readings, ()))

    def of_feeds(self, feeds: Container[str] | None = None) -> "Pack":
        """The readings of these, or of all. The copies that were made for rules are left out."""
        return Pack(
            [b for b in self.blocks if b.group is None and (feeds is None or b.feed in feeds)]
        )

    def last_time(self) -> int:
        """That of its last item, of which it must have one."""
        ends = [(block.places[-1], block.times[-1]) for block in self.blocks]
        time: int = max(ends + [(place, notice.time) for place, notice in self.notices[-1:]])[1]
        return time

    def of_key(self, key: str) -> "Pack":
        """Its readings, and every notice."""
        blocks = (block.only(rows_where(mapped(key.__eq__, block.keys))) for block in self.blocks)
        return Pack([block for block in blocks if block], self.notices)

    def between(self, start: int, stop: int) -> "Pack":
        """What has a place from `start` up to `stop`."""
        blocks = (
            block.only(range(bisect_left(block.places, start), bisect_left(block.places, stop)))
            for block in self.blocks
        )
        first, last = (bisect_left(self.notices, at, key=itemgetter(0)) for at in (start, stop))
        return Pack([block for block in blocks if block], self.notices[first:last])

    def spliced(self, edits: Mapping[int, Sequence[Item]]) -> tuple["Pack", dict[int, int]]:
        """With these items in place of the one at each of these places.

        The places are numbered anew. It also gives, for each, the old place that it comes from.
        """
        old = sorted(chain(*(block.places for block in self.blocks), dict(self.notices)))
        sizes = [len(edits[place]) if place in edits else 1 for place in old]
        moved = dict(zip(old, accumulate(sizes, initial=0), strict=False))
        kept = [(moved[place], notice) for place, notice in self.notices if place not in edits]
        new = [pair for place, items in edits.items() for pair in enumerate(items, moved[place])]
        pack = Pack.placed(sorted(kept + new, key=itemgetter(0)))
        for block in self.blocks:
            rows = [row for row, place in enumerate(block.places) if place not in edits]
            if rest := block.copy().only(rows):
                rest.places = picked(moved, rest.places)
                pack.blocks.append(rest)
        return pack, dict(enumerate(chain.from_iterable(map(repeat, old, sizes))))

    def _order(self, blocks: Sequence[Block]) -> Sequence[int]:
        """For each item, the number of its block. The notices are as one more block."""
        parts = [*(block.places for block in blocks), [place for place, _ in self.notices]]
        owners = list(chain.from_iterable(map(repeat, range(len(parts)), map(len, parts))))
        if not owners or owners[0] == owners[-1]:
            return owners
        places = list(chain.from_iterable(parts))
        return picked(owners, rising(places))
