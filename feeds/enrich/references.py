"""All the reference data that one process enriches from."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

from feeds.enrich.geofence import Geofence
from feeds.enrich.history import Latest
from feeds.enrich.lookups import LookupTable
from feeds.enrich.nearest import Nearest
from feeds.enrich.rows import LatestRows
from feeds.enrich.steps import EnrichStep
from feeds.enrich.web import Answers, WebRequest
from feeds.feedset import FeedSet
from models.blocks import Block
from models.columns import Column, mapped
from models.readings import Reading
from models.shared_rows import SharedRow

StepName = tuple[str, str]  # A feed, and one of its `enrich` steps.
# The readings that each step's store is yet to be given, with their places.
Additions = dict[StepName, deque[tuple[int, Reading]]]
RowFinder = Callable[[str, int], dict[str, Any] | None]  # By key and time.

_ENTRY_OVERHEAD = 4  # What an entry costs beside its fields, counted in fields.


class References:
    """The in-memory stores that `enrich` steps search: lookups, feeds, rows, web answers."""

    def __init__(self, feedset: FeedSet, history: int | None = None) -> None:
        """`history` is how many values of superseded readings each step keeps; by default, all."""
        self.lookups: dict[str, LookupTable] = {}
        self.answers: dict[tuple[str, str], Answers] = {}  # By feed and step, as is the next.
        self._finders: dict[tuple[str, str], Callable[..., dict[str, Any] | None]] = {}
        # `_finders` holds these stores' methods, so they are changed in place.
        self._rows: dict[str, dict[str, dict[str, Any]]] = {}
        self._fences: dict[str, Geofence] = {}
        self._followed: dict[StepName, tuple[EnrichStep, Latest[dict[str, Any]] | Nearest]] = {}
        self._followers: dict[str, list[StepName]] = defaultdict(list)  # By the feed followed.
        self._history = history
        self._row_steps: dict[str, dict[StepName, EnrichStep]] = defaultdict(dict)  # By rule.
        self._shared_rows: dict[StepName, LatestRows] = {}
        for feed, plan in feedset.plans.items():
            for step in (each for each in plan.steps if not each.config.model):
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

    def forget_readings(self) -> None:
        """For another pass over the same input."""
        self._followers.clear()
        for name, (step, _) in list(self._followed.items()):
            self._finders[name] = self._open_store(name[0], step)

    def steps_of(self, rule: str) -> Mapping[StepName, EnrichStep]:
        """Those whose `latest` names it."""
        return self._row_steps[rule]

    def add_row(self, rule: str, key: str, row: SharedRow) -> None:
        for name, step in self._row_steps[rule].items():
            self._shared_rows[name].add_row(key, row, step.kept)

    def forget_rows(self, rule: str, key: str) -> None:
        for name in self._row_steps[rule]:
            self._shared_rows[name].forget(key)

    def newest_row_end(self, rule: str, key: str) -> int | None:
        return self._shared_rows[next(iter(self._row_steps[rule]))].newest_end(key)

    def search_with(self, name: StepName, find: RowFinder) -> None:
        """Have a step ask this for its rule's rows, which are then not added here."""
        self._finders[name] = find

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
        if name not in self._followed and name not in self._shared_rows:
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
        if step.rule:
            self._row_steps[step.rule][feed, step.name] = step
            rows = self._shared_rows[feed, step.name] = LatestRows(config.max_age, capacity)
            return rows.find_value
        store = (
            Nearest(config.max_distance, config.max_age, capacity)
            if config.nearest
            else Latest[dict[str, Any]](config.max_age, capacity)
        )
        self._followed[feed, step.name] = step, store
        self._followers[config.reference_feed].append((feed, step.name))
        return store.find
