"""Keeps the lookups of an edge's alarms loaded, with a copy for a start with no network."""

import asyncio
from contextlib import aclosing, suppress

from app.edge.alarms.tables import Tables
from app.project import Project
from clients.lookups import watch_lookups
from edge.store import Store
from feeds.enrich.lookups import LookupTable
from models.versioned import Codec, UnreadableRecord

LOOKUPS = "lookups"

_FIRST_LOAD_S = 2
_COPY: Codec[tuple[str, LookupTable]] = Codec("local lookup", tuple[str, LookupTable])


class LocalLookups:
    """The tables that are in force, and those that the rules have yet to be given."""

    def __init__(self, project: Project, tables: Tables, store: Store) -> None:
        self.in_force: dict[str, LookupTable] = {}
        self._config, self._tables, self._store = project.config, tables, store
        self._definitions = {name: it.definition for name, it in project.feeds.lookups.items()}
        self._changed: dict[str, LookupTable] = {}
        self._unloaded = set(self._definitions)
        self._loaded = asyncio.Event()
        for key, stored in list(tables[LOOKUPS].items()):
            with suppress(UnreadableRecord):
                definition, table = _COPY.decode(stored)
                if definition == self._definitions.get(key.decode()):
                    self.in_force[key.decode()] = table
                    continue
            tables.apply(LOOKUPS, [(key, None)])
        self._unloaded -= self.in_force.keys()

    async def first_load(self) -> None:
        """Worth a short wait, or the first readings would be judged with no rows."""
        if self._unloaded:
            with suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_LOAD_S):
                    await self._loaded.wait()

    def take_changed(self) -> dict[str, LookupTable]:
        changed, self._changed = self._changed, {}
        return changed

    async def run(self) -> None:
        store, known = self._store, {name: it.version for name, it in self.in_force.items()}
        watched = watch_lookups(
            self._config, self._definitions, known, self.in_force, store.reporter, store.clock.now
        )
        async with aclosing(watched) as changes:
            async for name, table in changes:
                self.in_force[name] = self._changed[name] = table
                copy = _COPY.encode((self._definitions[name], table))
                fits = len(copy) <= store.spool.max_size // 16
                self._tables.apply(LOOKUPS, [(name.encode(), copy if fits else None)])
                self._unloaded.discard(name)
                if not self._unloaded:
                    self._loaded.set()
