"""Long state: numbered items, stored a page at a time, so that a commit writes what changed."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from models.versioned import Codec

T = TypeVar("T")


class Pages(Generic[T]):
    """A numbered collection that is stored in pages, and knows which pages have changed."""

    __slots__ = ("_changed", "_codec", "_count", "_next", "_pages", "_size", "_stored", "index")

    def __init__(self, codec: Codec[dict[int, T]], size: int, stored: Mapping[int, bytes]) -> None:
        self._codec = codec
        self._size = size
        self._pages = {page: codec.decode(piece) for page, piece in stored.items()}
        self._stored = set(stored)
        self._changed: set[int] = set()
        self._count = sum(map(len, self._pages.values()))
        self._next = max(self._pages[max(stored)]) + 1 if stored else 0
        self.index: Any = None  # Whatever the owner derives from the items. It is not stored.

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> T:
        return self._pages[number // self._size][number]

    def get(self, number: int) -> T | None:
        return self._pages.get(number // self._size, {}).get(number)

    def items(self) -> list[tuple[int, T]]:
        """In order of number."""
        return sorted(item for page in self._pages.values() for item in page.items())

    def add(self, item: T) -> int:
        number = self._next
        self._next += 1
        self.put(number, item)
        return number

    def put(self, number: int, item: T) -> None:
        """Also says that an item has been changed in place."""
        page = self._pages.setdefault(number // self._size, {})
        self._count += number not in page
        page[number] = item
        self._changed.add(number // self._size)

    def remove(self, number: int) -> T:
        page = number // self._size
        item = self._pages[page].pop(number)
        self._count -= 1
        self._changed.add(page)
        if not self._pages[page]:
            del self._pages[page]
            if page not in self._stored:
                self._changed.remove(page)
        return item

    def clear(self) -> None:
        self._pages, self._count, self.index = {}, 0, None
        self._changed = set(self._stored)

    def changes(self) -> list[tuple[int, bytes | None]]:
        changed, self._changed = self._changed, set()
        gone = {page for page in changed if page not in self._pages}
        self._stored |= changed
        self._stored -= gone
        return [
            (page, None if page in gone else self._codec.encode(self._pages[page]))
            for page in changed
        ]
