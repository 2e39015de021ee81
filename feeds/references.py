"""All the reference data that one process enriches from."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from feeds.enrich.geofence import Geofence
from feeds.enrich.history import Latest
from feeds.enrich.lookups import LookupTable
from feeds.enrich.nearest import Nearest
from feeds.enrich.steps import EnrichStep
from feeds.enrich.web import Answers, WebRequest
from feeds.feedset import FeedSet
from models.blocks import Block
from models.columns import Column, mapped
from models.readings import Reading

StepName = tuple[str, str]  # A feed, and one of its `enrich` steps.
# The readings that each step's store is yet to be given, with their places.
Additions = dict[StepName, deque[tuple[int, Reading]]]

_ENTRY_OVERHEAD = 4  # What an entry costs beside its fields, counted in fields.


class References:
    """The in-memory stores that `enrich` steps search: lookups, other feeds, web answers."""

    def __init__(self, feedset: FeedSet, history: int | None = None) -> None:
        """`history` is how many values of superseded readings each step keeps; by default, all."""
        self.lookups: dict[str, LookupTable] = {}
        self.answers: dict[tuple[str, str], Answers] = {}  # By feed and step, as is the next.
        self._finders: dict[tuple[str, str], Callable[..., dict[str, Any] | None]] = {}
        # `_finders` holds these stores' methods, so they are changed in place.
        self._rows: dict[str, dict[str, dict[str, Any]]] = {}
        self._fences: dict[str, Geofence] = {}
        self._followed: dict[StepName, tuple[EnrichStep, Latest | Nearest]] = {}
        self._followers: dict[str, list[StepName]] = defaultdict(list)  # By the feed followed.
        self._history = history
        for feed, plan in feedset.plans.items():
            for step in plan.steps:
                self._finders[feed, step.name] = self._open_store(feed, step)

    def set_lookup(self, name: str, table: LookupTable) -> None:
        known = self.lookups.get(name)
        if known and table.version and known.version == table.version:
            return
        self.lookups[name] = table
        if name in self._fences:
            self._fences[name].replace(table.zones)
        if name in self._rows:
            self._rows[name].clear()
            self._rows[name].update(table.rows)

    def add(self, reading: Reading) -> None:
        """Adding one again changes nothing."""
        for name in self._followers.get(reading.feed, ()):
            self._add(name, reading)

    def add_later(self, block: Block, additions: Additions) -> None:
        """Each reading is added when a search has come to its place, or by `add_remaining`."""
        for name in self._followers.get(block.feed, ()):
            additions[name] = deque(zip(block.places, block.readings(), strict=True))

    def add_remaining(self, additions: Additions) -> None:
        for name, waiting in additions.items():
            for _, reading in waiting:
                self._add(name, reading)
        additions.clear()

    def find(
        self, name: StepName, block: Block, asked: Sequence[Column], additions: Additions
    ) -> Column:
        """What a step finds for each row, or None. It is asked with a key, or a position."""
        find = self._finders[name]
        if name not in self._followed:
            return mapped(find, *asked)
        answers, waiting = map(find, *asked, block.times), additions.get(name)
        found: list[Any] = []
        while waiting and (before := bisect_left(block.places, waiting[0][0])) < len(block):
            found += islice(answers, max(before - len(found), 0))
            self._add(name, waiting.popleft()[1])
        return [*found, *answers]

    def answer(self, request: WebRequest, value: dict[str, Any] | None, expires: int) -> None:
        self.answers[request.feed, request.step].add(request.url, value, expires)

    def _add(self, name: StepName, reading: Reading) -> None:
        if not reading.has_true_time:  # A stand-in time could make an old reading look new.
            return
        (step, store), data = self._followed[name], reading.data
        value = {field: data.get(field) for field in step.kept}
        if isinstance(store, Nearest):
            store.add(reading.key, reading.time, value, *map(data.get, step.position))
        else:
            store.add(reading.key, reading.time, value)

    def _open_store(self, feed: str, step: EnrichStep) -> Callable[..., dict[str, Any] | None]:
        config = step.config
        if config.lookup:
            return self._rows.setdefault(config.lookup, {}).get
        if config.geofence:
            return self._fences.setdefault(config.geofence, Geofence()).find
        if not config.reference_feed:
            return self.answers.setdefault((feed, step.name), Answers()).find
        capacity = self._history and self._history // (len(step.shape) + _ENTRY_OVERHEAD)
        store = (
            Nearest(config.max_distance, config.max_age, capacity)
            if config.nearest
            else Latest(config.max_age, capacity)
        )
        self._followed[feed, step.name] = step, store
        self._followers[config.reference_feed].append((feed, step.name))
        return store.find
