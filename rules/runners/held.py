"""The readings that `wait` holds back, to be given out in order of stamp and then of arrival."""

import heapq

from rules.pages import Pages
from rules.pieces import stored_as
from rules.state import FOREVER, InContext
from rules.tables import PagedStore, RuleState

MAX_HELD = 100_000

_PAGE = stored_as("held readings", dict[int, InContext])


class HeldReadings:
    """A stored reorder buffer for each key, which releases the earliest stamp first."""

    def __init__(self, rule_state: RuleState) -> None:
        self._store: PagedStore[Pages[InContext]] = rule_state.pages("held", _PAGE, 8)

    def count(self, key: str) -> int:
        return len(self._store.by_key.get(key, ()))

    def earliest(self, key: str) -> int:
        pages = self._store.by_key.get(key)
        return _order(pages)[0][0] if pages else FOREVER

    def hold(self, reading: InContext) -> None:
        pages = self._store.edit(reading.key)
        order = _order(pages)
        heapq.heappush(order, (reading.time, pages.add(reading)))

    def release(self, key: str) -> InContext:
        pages = self._store.edit(key)
        return pages.remove(heapq.heappop(_order(pages))[1])


def _order(pages: Pages[InContext]) -> list[tuple[int, int]]:
    if pages.index is None:
        pages.index = sorted((reading.time, number) for number, reading in pages.items())
    order: list[tuple[int, int]] = pages.index
    return order
