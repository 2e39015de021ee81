"""Applies the feeds' `edge_filter` to the lines, and keeps its lookups current."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from functools import partial

from msgspec.structs import replace

from clients.lookups import watch_lookups
from clients.threads import until_done
from edge.line import SourcePort
from edge.room import FillLimit
from edge.screening import Screen
from edge.store import Store
from feeds.edge_filter import EdgeFilter
from feeds.enrich.references import References
from feeds.feedset import FeedSet
from feeds.work.steps import Pauses
from models.config import Config
from models.problems import MODEL_FAILING, Problem
from models.raw import Message
from models.readings import Meta

_FIRST_LOAD_S = 2
_TURN_S = 0.02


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
        self._lookups = {name for source in own for name in self._filter.lookups[source]}
        self._loaded = asyncio.Event()
        self.screens: list[Screen] = []  # Of the sources that a model filters. Each must be run.
        for line in (lines[name] for name in own):
            if self._filter.models[line.name]:
                is_live = partial(lambda it: it.share is not FillLimit.BULK, line)
                line.screen = Screen(self._judge, is_live, partial(self._note_skipped, line.name))
                self.screens.append(line.screen)
            else:
                line.wanted = self._wanted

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

    async def _judge(self, messages: Sequence[Message]) -> list[bool]:
        """As `_wanted`, with a verdict for each, and without holding up the loop."""
        whole = [(each.payload, self._envelope(each)) for each in messages if not each.refused]
        found: list[bool] = []
        for routed in self._filter.judge(messages[0].source, whole, found, Pauses(_TURN_S)):
            # A worker tells of input that cannot be read. The model itself may fail only here.
            for problem in (each for each in routed.problems if each.cause == "failed"):
                self._note(replace(problem, what=f"on edge {self._edge}, {problem.what}"))
            await (until_done(routed.waiting) if routed.waiting else asyncio.sleep(0))
        verdicts = iter(found)
        return [bool(each.refused) or next(verdicts) for each in messages]

    def _note_skipped(self, source: str, count: int) -> None:
        key = self._filter.models[source][0]
        problem = Problem(
            rule=MODEL_FAILING,
            key=key,
            cause="behind",
            what=f"the model of {key} is too slow for edge {self._edge}, which sends unfiltered",
            remedy="use a smaller model, or have the devices send less often",
            labels={"feed": key.partition(".")[0], "source": source},
            count=count,
        )
        self._note(problem)

    def _note(self, problem: Problem) -> None:
        cause = f"{problem.cause} on {self._edge}"
        self._reporter.note(replace(problem, cause=cause, since=self._clock.now(), last=0))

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
