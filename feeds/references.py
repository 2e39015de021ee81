"""All the reference data that one process enriches from."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from feeds.enrich.geofence import Geofence
from feeds.enrich.history import Latest
from feeds.enrich.lookups import LookupTable
from feeds.enrich.nearest import Nearest
from feeds.enrich.steps import EnrichStep
from feeds.enrich.web import Answers, WebRequest
from feeds.feedset import FeedSet
from models.readings import Reading

_ENTRY_OVERHEAD = 4  # What an entry costs beside its fields, counted in fields.


class References:
    """The in-memory stores that `enrich` steps search: lookups, other feeds, web answers."""

    def __init__(self, feedset: FeedSet, history: int | None = None) -> None:
        """`history` is how many values of superseded readings each step keeps; by default, all."""
        self.lookups: dict[str, LookupTable] = {}
        self.answers: dict[tuple[str, str], Answers] = {}  # By feed and step, as is the next.
        self.finders: dict[tuple[str, str], Callable[..., dict[str, Any] | None]] = {}
        # Generated code holds these stores' methods, so they are changed in place.
        self._rows: dict[str, dict[str, dict[str, Any]]] = {}
        self._fences: dict[str, Geofence] = {}
        self._followers: dict[str, list[tuple[EnrichStep, Latest | Nearest]]] = defaultdict(list)
        self._history = history
        for feed, plan in feedset.plans.items():
            for step in plan.steps:
                self.finders[feed, step.name] = self._open_store(feed, step)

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
        if not reading.has_true_time:  # A stand-in time could make an old reading look new.
            return
        data = reading.data
        for step, store in self._followers.get(reading.feed, ()):
            value = {name: data.get(name) for name in step.kept}
            if isinstance(store, Nearest):
                store.add(reading.key, reading.time, value, *map(data.get, step.position))
            else:
                store.add(reading.key, reading.time, value)

    def answer(self, request: WebRequest, value: dict[str, Any] | None, expires: int) -> None:
        self.answers[request.feed, request.step].add(request.url, value, expires)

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
        self._followers[config.reference_feed].append((step, store))
        return store.find
