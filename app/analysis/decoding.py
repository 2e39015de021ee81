"""Files through a feed, or through one that is made up for a bare format."""

import asyncio
import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from app.analysis.files import PIECE_BYTES, InputFile, Message
from app.analysis.timed_rows import timed_rows
from clients.lookups import load_lookup
from clients.web_answers import WebAnswers
from feeds.clocks.steps import ClockSteps
from feeds.engine import RouteEngine
from feeds.enrich.lookups import LookupTable
from feeds.enrich.references import References
from feeds.feedset import FeedSet
from feeds.formats import BadRow, Row, Undecodable
from feeds.formats.base import FormatRequest
from feeds.formats.catalog import find_format
from feeds.infer.description import FeedDescription, describe, describe_added, key_expression
from feeds.infer.formats import guess_format
from feeds.infer.notes import Hints
from feeds.infer.records import NO_RECEIPT, is_retained
from feeds.infer.tables import sample_records
from feeds.memory.births import Births
from feeds.memory.unique import Seen
from feeds.plans.matching import matcher
from feeds.router import AsFeed, Messages, Routed, Router
from models.config import Config
from models.config.formats import Decoding
from models.config.validation import explain
from models.extensions import Extensions
from models.faults import ConfigError, UserError
from models.outputs import Dead
from models.packs import Pack
from models.readings import NO_META, Meta
from models.times import now_ms

SOURCE = "file"

_BATCH_MESSAGES = 2_000


def parse_format(format_: str) -> Decoding:
    try:
        tree = {"format": YAML(typ="safe").load(format_)}
        return Decoding.model_validate(tree)
    except YAMLError:
        raise UserError("a format is a name, or options like '{csv: {header: false}}'") from None
    except ValidationError as error:
        raise ConfigError(*explain(error, Decoding, tree)) from None


def first_message(file: InputFile) -> Message:
    """Enough of a file to tell its format by."""
    return next(file.messages(parse_format("json"), SOURCE, 0), (b"", NO_META))


def told_format(files: Sequence[InputFile]) -> str:
    """The first file's. Nearly any text can be read as CSV, so the others must then be CSV too."""
    format_ = guess_format(*first_message(files[0]))
    for file in files[1:] if format_ == "csv" else ():
        if (other := guess_format(*first_message(file))) != format_:
            raise UserError(
                f"{files[0].name} looks like csv, but {file.name} like {other}; "
                "read them apart, or name their format"
            )
    return format_


def sample_messages(decoding: Decoding, files: Sequence[InputFile]) -> Iterator[Message]:
    return (each for file in files for each in file.messages(decoding, SOURCE, NO_RECEIPT))


def infer_fields(
    decoding: Decoding, files: Sequence[InputFile], extensions: Extensions
) -> FeedDescription:
    """From the first 100,000 records. Raises Undecodable if they hold none."""
    format_ = find_format(decoding.format_name, FormatRequest(decoding.format_options), extensions)
    records = sample_records(
        decoding.format_name, decoding.format, format_, sample_messages(decoding, files)
    )
    if format_.added_fields and format_.key and records:
        return describe_added(format_, records)
    return describe(records, Hints())


def stand_in_feed(
    decoding: Decoding, files: Sequence[InputFile], extensions: Extensions
) -> tuple[str, FeedSet]:
    """A config of one feed. Where the format brings no fields, the files' own are taken."""
    name = decoding.format_name.replace(".", "_")
    feed: dict[str, Any] = {"from": SOURCE, "format": decoding.format}
    request = FormatRequest(decoding.format_options)
    format_ = find_format(decoding.format_name, request, extensions)
    if format_.added_fields or not format_.fields:
        try:
            found = infer_fields(decoding, files, extensions)
            if found.stamp.is_order_guessed:  # Nobody would be told, so such a row is refused.
                found.stamp.format = None
            key = key_expression(found.key_fields)
            feed |= {"fields": found.fields, "key": key, "time": found.time}
        except Undecodable:
            if not format_.fields:
                feed["fields"] = {"value": "str"}  # The dead letters will say what is wrong.
    source = {"type": "file", "path": "*"}
    config = Config.model_validate({"sources": {SOURCE: source}, "feeds": {name: feed}})
    return name, FeedSet(config, extensions)


def enriching_lookups(feeds: FeedSet, running: Collection[str]) -> set[str]:
    plans = (plan for name, plan in feeds.plans.items() if name in running)
    return {step.lookup for plan in plans for step in plan.steps if step.lookup}


class FileRouter(AbstractContextManager["FileRouter"]):
    """Routes files through a config's feeds, outside any worker.

    Clocks are checked only if `now` is given. Without that, unstamped readings get `received`,
    which is by default the wall clock. With `on_retained`, what a broker only replayed goes there,
    since an edge does not read it.
    """

    def __init__(
        self,
        feeds: FeedSet,
        *,
        only: str | None = None,
        now: int | None = None,
        received: int | None = None,
        on_retained: Callable[[Meta], None] | None = None,
    ) -> None:
        self._feeds, self.references = feeds, References(feeds)
        self._on_retained = on_retained
        self._answers = WebAnswers(feeds, self.references)
        self._schemas = None
        if feeds.config.registry.url:
            from agents.route.writer_schemas import (
                SchemaFinder,  # Slow to import, and seldom needed.
            )

            self._schemas = SchemaFinder(feeds, uses_kafka=False)
        self._knows_receipt = now is not None
        self._receipt = (received or now_ms()) if now is None else now
        self._runner = asyncio.Runner()
        self.begin([only] if only else None)
        if only:
            self.load_lookups(enriching_lookups(feeds, feeds.needed_for([only])))

    def __exit__(self, *_: object) -> None:
        self._runner.close()

    def begin(self, only: Collection[str] | None = None, *, is_scouting: bool = False) -> None:
        """Start a pass over the files, for these feeds. Lookups and web answers are kept."""
        self._seen, self._births = Seen(), defaultdict[AsFeed, Births](Births)
        self._router = Router(
            self._feeds,
            self.references,
            check_clocks=self._knows_receipt,
            only=only,
            emits_above=is_scouting,
        )

    def load_lookups(self, names: Collection[str]) -> Mapping[str, LookupTable]:
        for name in sorted(set(names) - self.references.lookups.keys()):
            table = asyncio.run(load_lookup(name, self._feeds.config.lookups[name]))
            self.references.set_lookup(name, table)
        return self.references.lookups

    def route(
        self, feed: str, file: InputFile, decoding: Decoding | None = None
    ) -> Iterator[Routed]:
        """`decoding` is the bare format of a stand-in feed."""
        clocks, dead = ClockSteps(self._feeds), list[Dead]()
        yield from self._route(feed, self._messages(feed, file, dead, decoding), clocks)
        yield from _the_rest(clocks, dead)

    def route_together(self, files: Sequence[tuple[str, InputFile]]) -> Iterator[Routed]:
        """For feeds that remember their keys: in order of receipt, or else of the stamps."""
        if len(files) == 1:
            yield from self.route(*files[0])
            return
        clocks, dead = ClockSteps(self._feeds), list[Dead]()
        if self._share_a_capture(files):  # It is then read once, and in whole batches.
            feeds = tuple(feed for feed, _ in files)
            captured = self._messages(feeds[0], files[0][1], dead, also=feeds[1:])
            yield from self._route(feeds, captured, clocks)
            yield from _the_rest(clocks, dead)
            return
        turns = heapq.merge(*(self._turns(*each, dead) for each in files), key=itemgetter(0))
        for (feed, kind), run in groupby(turns, lambda turn: (turn[1], type(turn[2]))):
            sent = map(itemgetter(2), run)
            while kind is Row and (rows := list(islice(sent, _BATCH_MESSAGES))):
                yield self._router.route_rows(feed, rows, self._seen)
            yield from self._route(feed, sent, clocks)
        yield from _the_rest(clocks, dead)

    def _share_a_capture(self, files: Sequence[tuple[str, InputFile]]) -> bool:
        """Whether each feed takes its own topics of one source from one capture with receipts."""
        plans = [self._feeds.plans[feed] for feed, _ in files]
        is_one_input = (
            len({(it.path, *plan.sources) for plan, (_, it) in zip(plans, files, strict=True)}) == 1
        )
        if not is_one_input or any(plan.parents or not plan.config.match for plan in plans):
            return False
        file = files[0][1]
        firsts = (next(file.messages(plan.config, "", NO_RECEIPT), None) for plan in plans)
        return all(
            it and it[1].received != NO_RECEIPT and it[1].topic != file.topic for it in firsts
        )

    def _turns(
        self, feed: str, file: InputFile, dead: list[Dead]
    ) -> Iterator[tuple[Any, str, Any]]:
        """A message that has no time of receipt is taken apart, where each row stands alone."""
        plan, *others = self._feeds.entrances(feed)
        asks = self.references.answers or self._schemas or self._feeds.reads_in_order(feed)
        for message in self._messages(feed, file, dead):
            meta = message[1]
            if meta.received != self._receipt or others or asks:
                yield (meta.received, meta.offset), feed, message
                continue
            kind = self._feeds.source_type(meta.source)
            for time, each in timed_rows(plan, kind, *message):
                if isinstance(each, Row):
                    yield (time, 0), feed, each
                else:
                    dead.append(_letter(meta.source, each))

    def _messages(
        self,
        feed: str,
        file: InputFile,
        dead: list[Dead],
        decoding: Decoding | None = None,
        also: Sequence[str] = (),
    ) -> Iterator[Message]:
        plan = self._feeds.entrance(feed)
        source = plan.sources[0]
        for message in file.messages(
            decoding or plan.config,
            source,
            self._receipt,
            wants=self._wanted_topics(feed, *also),
            on_damage=lambda line: dead.append(_letter(source, line)),
        ):
            meta = message[1]
            if self._on_retained and meta.attributes and is_retained(meta):
                self._on_retained(meta)
                continue
            # The wall clock is no receipt, and would give each alert a delay.
            meta.receipt_known = self._knows_receipt or meta.received != self._receipt
            yield message

    def _route(self, feed: AsFeed, sent: Iterable[Message], clocks: ClockSteps) -> Iterator[Routed]:
        # Two feeds may be given the same capture, and each must then meet its births in turn.
        seen = self._seen.with_births(self._births[feed])
        for batch in _batches(sent):
            messages = Messages.of(batch)
            messages.lines_before = batch[0][1].index
            if self.references.answers:
                self._runner.run(self._answers.prepare(self._router, messages, feed, seen))
            if self._schemas:
                self._runner.run(self._schemas.prepare(messages))
            if any(meta.received != self._receipt for _, meta in batch):
                yield from RouteEngine(self._router, seen, clocks).take(messages, as_feed=feed)
            else:  # With no times of receipt, nothing can show that a clock has stepped.
                yield from self._router.route(messages, seen, feed)

    def _wanted_topics(self, *feeds: str) -> Callable[[str], bool]:
        """A capture of a whole broker holds other feeds' messages too."""
        plans = [plan for feed in feeds for plan in self._feeds.entrances(feed)]
        if not plans[0].config.match:
            return lambda topic: True
        matchers = [
            matcher(plan.config.match, kind)
            for plan in plans
            for kind in set(map(self._feeds.source_type, plan.sources))
            if plan.config.match
        ]
        return lambda topic: any(each(topic) is not None for each in matchers)


def _letter(source: str, bad: BadRow) -> Dead:
    return Dead(source=source, reason=bad.reason, payload=bad.payload)


def _the_rest(clocks: ClockSteps, dead: list[Dead]) -> Iterator[Routed]:
    if held := clocks.finish():
        yield Routed(held)
    if dead:
        yield Routed(Pack(), dead)


def _batches(messages: Iterable[Message]) -> Iterator[list[Message]]:
    """A piece of a file fills one."""
    batch, size = [], 0
    for message in messages:
        batch.append(message)
        size += len(message[0])
        if len(batch) == _BATCH_MESSAGES or size >= PIECE_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
