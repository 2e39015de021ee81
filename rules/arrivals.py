"""Puts the whole fleet's stored readings back in the order in which they arrived."""

from collections.abc import Collection, Hashable
from operator import itemgetter

from models.packs import Pack
from models.readings import Beat, Expect, Item, Reading

_ROUND_ITEMS = 20_000
_LONGEST_ROUND_ITEMS = 100_000
_NOTICES_REMEMBERED = 100_000

_Place = tuple[int, int, int, int]


class Arrivals:
    """Undoes the spreading of readings over partitions, a round of packs at a time.

    Every partition holds each heartbeat. One copy of it is kept, just before the first reading that
    followed it.
    """

    def __init__(self, feeds: Collection[str]) -> None:
        self._feeds = feeds
        self._round: list[tuple[_Place, Item]] = []
        self._unplaced: dict[int, list[Item]] = {}  # Notices that no reading has followed yet.
        self._ingested: dict[tuple[int, str], int] = {}
        self._told: dict[Hashable, None] = {}
        self._size = self._written = 0

    def add(self, partition: int, written: int, pack: Pack) -> list[Item]:
        """Gives the round that this pack closes, if any. Packs written together stay together."""
        limit = _LONGEST_ROUND_ITEMS if written == self._written else _ROUND_ITEMS
        closed = self.flush() if self._size >= limit else []
        self._size, self._written = self._size + len(pack), written
        unplaced = self._unplaced.setdefault(partition, [])
        for item in pack:
            if type(item) is not Reading:
                unplaced.append(item)
            elif item.group is None and item.feed in self._feeds:
                place = self._place(partition, item)
                self._round += [(place, each) for each in (*unplaced, item)]
                unplaced.clear()
        return closed

    def flush(self) -> list[Item]:
        items = [item for _, item in sorted(self._round, key=itemgetter(0))]
        last = sorted((n for each in self._unplaced.values() for n in each), key=lambda n: n.time)
        self._round, self._unplaced, self._size = [], {}, 0
        if len(self._told) > _NOTICES_REMEMBERED:
            self._told = dict.fromkeys(list(self._told)[-_NOTICES_REMEMBERED // 2 :])
        return [item for item in (*items, *last) if type(item) is Reading or self._is_news(item)]

    def _place(self, partition: int, reading: Reading) -> _Place:
        # A `kafka` source's times may run backwards, and must not reorder a device's readings.
        meta = reading.meta
        line = partition, meta.edge
        ingested = self._ingested[line] = max(meta.ingested, self._ingested.get(line, 0))
        return ingested, meta.partition, meta.offset, meta.index

    def _is_news(self, notice: Item) -> bool:
        name: Hashable
        if isinstance(notice, Beat):
            name = notice.edge, notice.time, *notice.listened.items()
        else:
            name = (
                type(notice),
                notice.time,
                notice.lookup if type(notice) is Expect else repr(notice),
            )
        known = name in self._told
        self._told[name] = None
        return not known
