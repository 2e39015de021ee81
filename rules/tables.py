"""Where the rules' state lives, and which of it the next commit has to write."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import repeat
from typing import Any, Generic, Protocol, TypeVar

from models.shares import Changes, PendingChanges
from models.versioned import Codec
from rules import pieces
from rules.pages import Pages
from rules.state import KeyState


class Paged(Protocol):
    """One key's long state, which can list the pages that the next commit must write."""

    def changes(self) -> list[tuple[int, bytes | None]]: ...
    def clear(self) -> None: ...


P = TypeVar("P", bound=Paged)
T = TypeVar("T")


class PagedStore(Generic[P]):
    """One kind of long state in one rule, by key."""

    def __init__(
        self, prefix: bytes, load: Callable[[Mapping[int, bytes]], P], holds: Callable[[P], object]
    ) -> None:
        self._prefix = prefix
        self.load = load
        self._holds = holds
        self.by_key: dict[str, P] = {}
        self.edited: dict[str, P] = {}  # Since the last commit.

    def edit(self, key: str) -> P:
        if (paged := self.by_key.get(key)) is None:
            paged = self.by_key[key] = self.load({})
        self.edited[key] = paged
        return paged

    def discard(self, key: str) -> None:
        if key in self.by_key:
            self.edit(key).clear()

    def changes(self) -> Iterator[tuple[bytes, bytes | None]]:
        edited, self.edited = self.edited, {}
        for key, paged in edited.items():
            for number, piece in paged.changes():
                yield b"%b%d/%b" % (self._prefix, number, key.encode()), piece
            if not self._holds(paged):
                del self.by_key[key]


class Values(Generic[T]):
    """One small value for each of a few keys. `discard` is told of the keys that a rule drops."""

    def __init__(self, prefix: bytes, codec: Codec[T], discard: Callable[[str], None]) -> None:
        self._codec = codec
        self.discard = discard
        self.by_key: dict[str, T] = {}
        self.edited = PendingChanges[str, T](
            lambda key: b"%b0/%b" % (prefix, key.encode()), codec.encode
        )

    def load(self, stored: Mapping[int, bytes]) -> T:
        return self._codec.decode(stored[0])

    def put(self, key: str, value: T) -> None:
        self.edited.put(key, value, is_new=key not in self.by_key)
        self.by_key[key] = value

    def pop(self, key: str) -> T | None:
        if key in self.by_key:
            self.edited.delete(key)
        return self.by_key.pop(key, None)

    def changes(self) -> Changes:
        return self.edited.take()


class RuleGroup:
    """The rules that take the same readings under the same keys, and so change together."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.prefix = pieces.key_prefix(name)
        self.rule_states: dict[str, RuleState] = {}
        # Taking a reading notes its key here alone. It then waits for both a commit and a Beat.
        self.touched: dict[str, None] = {}
        self._unsaved: dict[str, None] = {}

    def rule_state(self, rule: str) -> "RuleState":
        if rule not in self.rule_states:
            self.rule_states[rule] = RuleState(self, rule)
        return self.rule_states[rule]

    def changes(self) -> Changes:
        self.sort_touched()
        return (self._key_changes(self._unsaved) if self._unsaved else []) + self.page_changes()

    def page_changes(self) -> Changes:
        """For an engine that is not stored, in place of `changes`."""
        self.sort_touched()
        self._unsaved = {}
        stores = (store for each in self.rule_states.values() for store in each.stores.values())
        return [change for store in stores if store.edited for change in store.changes()]

    def clear(self, is_of: Callable[[str], bool]) -> None:
        """Delete the short states of the rules whose state has such a name."""
        for name in list(filter(is_of, self.rule_states)):
            self.touched |= dict.fromkeys(self.rule_states.pop(name).states)

    def sort_touched(self) -> None:
        self._unsaved |= self.touched
        for rule_state in self.rule_states.values() if self.touched else ():
            rule_state.unscheduled |= self.touched
        self.touched.clear()

    def _key_changes(self, keys: Collection[str]) -> Changes:
        prefix, encode = self.prefix, pieces.KEY_STATES.encode
        by_rule = [map(rule_state.states.get, keys) for rule_state in self.rule_states.values()]
        by_key = zip(*by_rule, strict=True) if by_rule else [()] * len(keys)
        known = map(list, map(filter, repeat(None), by_key))
        return [
            (prefix + key.encode(), encode(states) if states else None)
            for key, states in zip(keys, known, strict=True)
        ]


class RuleState:
    """One rule's state for all its keys, with the stores of its long state."""

    def __init__(self, table: RuleGroup, rule: str) -> None:
        self.table = table
        self.rule = rule
        self.states: dict[str, KeyState] = {}
        self.stores: dict[bytes, PagedStore[Any] | Values[Any]] = {}
        self.unscheduled: dict[str, None] = {}  # Keys whose deadlines may have moved.

    def take_unscheduled(self) -> dict[str, None]:
        self.table.sort_touched()
        keys, self.unscheduled = self.unscheduled, {}
        return keys

    def store(
        self, name: str, load: Callable[[Mapping[int, bytes]], P], holds: Callable[[P], object]
    ) -> PagedStore[P]:
        prefix = pieces.page_prefix(self.table.name, self.rule, name)
        store = self.stores[prefix] = PagedStore(prefix, load, holds)
        return store

    def pages(self, name: str, codec: Codec[dict[int, T]], size: int) -> PagedStore[Pages[T]]:
        return self.store(name, functools.partial(Pages, codec, size), len)

    def values(self, name: str, codec: Codec[T], discard: Callable[[str], None]) -> Values[T]:
        prefix = pieces.page_prefix(self.table.name, self.rule, name)
        values = self.stores[prefix] = Values(prefix, codec, discard)
        return values

    def add(self, key: str, line: int) -> KeyState:
        state = self.states[key] = KeyState(self.rule, key, line)
        self.table.touched[key] = None
        return state

    def remove(self, key: str) -> None:
        del self.states[key]
        self.table.touched[key] = None
        for store in self.stores.values():
            store.discard(key)
