"""Applies the feeds' `edge_filter` to the lines, and keeps its lookups current."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import aclosing

from clients.lookups import watch_lookups
from edge.line import SourcePort
from edge.store import Store
from feeds.edge_filter import EdgeFilter
from feeds.feedset import FeedSet
from feeds.references import References
from models.config import Config
from models.raw import Message
from models.readings import Meta

_FIRST_LOAD_S = 2


class Filtering:
    """Gives the sources their `edge_filter`, and reloads the lookups that it uses.

    Until a source's lookups are loaded, all its messages are sent.
    """

    def __init__(
        self, config: Config, feeds: FeedSet, lines: Mapping[str, SourcePort], store: Store
    ) -> None:
        self._config = config
        self._clock = store.clock
        self._reporter = store.reporter
        self._edge = config.edge.name
        self._references = References(feeds)
        self._filter = EdgeFilter(feeds, self._references)
        own = self._filter.sources & lines.keys()
        self._lookups = self._filter.lookups if own else set()
        self._loaded = asyncio.Event()
        for name in own:
            lines[name].wanted = self._wanted

    async def first_load(self) -> None:
        """Worth a short wait, or each start would let a burst through."""
        if self._lookups:
            waiting = asyncio.ensure_future(self._loaded.wait())
            await asyncio.wait([waiting], timeout=_FIRST_LOAD_S)
            waiting.cancel()

    async def run(self) -> None:
        in_force, unloaded = self._references.lookups, set(self._lookups)
        watched = watch_lookups(
            self._config, self._lookups, None, in_force, self._reporter, self._clock.now
        )
        async with aclosing(watched) as changes:
            async for name, table in changes:
                # It may have been emptied before this start, while workers still use its rows.
                if table.rows or self._config.lookups[name].accepts_no_rows:
                    self._references.set_lookup(name, table)
                unloaded.discard(name)
                if not unloaded:
                    self._loaded.set()

    def _wanted(self, messages: Sequence[Message]) -> list[Message]:
        """They are of one source. What the edge has refused is always sent."""
        whole = [(each.payload, self._envelope(each)) for each in messages if not each.refused]
        verdicts = iter(self._filter.wanted(messages[0].source, whole))
        return [each for each in messages if each.refused or next(verdicts)]

    def _envelope(self, message: Message) -> Meta:
        received = message.received + self._clock.correction()
        return Meta(
            self._edge,
            message.source,
            received,
            ingested=received,
            topic=message.topic,
            peer=message.peer,
            attributes=message.attributes,
            tags=self._config.edge.tags or None,
        )
