"""Files through a feed, or through one that is made up for a bare format."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from app.analysis.files import PIECE_BYTES, InputFile, Message
from clients.lookups import load_lookup
from clients.web_answers import WebAnswers
from feeds.births import Births
from feeds.clock_steps import ClockSteps
from feeds.engine import RouteEngine
from feeds.enrich.lookups import LookupTable
from feeds.feedset import FeedSet
from feeds.formats import BadRow, Undecodable
from feeds.formats.base import FormatRequest
from feeds.formats.catalog import find_format
from feeds.infer import InferredFields, guess_format, infer
from feeds.matching import matcher
from feeds.plan import FeedPlan
from feeds.references import References
from feeds.router import Messages, Routed, Router
from feeds.unique import Seen
from models.config import Config
from models.config.formats import Decoding
from models.config.validation import explain
from models.extensions import Extensions
from models.faults import ConfigError, UserError
from models.outputs import Dead
from models.packs import Pack
from models.readings import NO_META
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


def infer_fields(
    decoding: Decoding, files: Sequence[InputFile], extensions: Extensions
) -> InferredFields:
    """Raises Undecodable if they hold no record."""
    messages = (each for file in files for each in file.messages(decoding, SOURCE, now_ms()))
    return infer(decoding, messages, extensions)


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
            proposal = infer_fields(decoding, files, extensions)
            feed |= {"fields": proposal.fields, "key": proposal.key, "time": proposal.time}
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
    which is by default the wall clock.
    """

    def __init__(
        self,
        feeds: FeedSet,
        *,
        only: str | None = None,
        now: int | None = None,
        received: int | None = None,
    ) -> None:
        self._feeds, self._references, self._seen = feeds, References(feeds), Seen()
        self._router = Router(
            feeds, self._references, check_clocks=now is not None, only=[only] if only else None
        )
        self._answers = WebAnswers(feeds, self._references)
        self._births: defaultdict[str, Births] = defaultdict(Births)
        self._schemas = None
        if feeds.config.registry.url:
            from agents.route.writer_schemas import (
                SchemaFinder,  # Slow to import, and seldom needed.
            )

            self._schemas = SchemaFinder(feeds, uses_kafka=False)
        self._knows_receipt = now is not None
        self._receipt = (received or now_ms()) if now is None else now
        self._runner = asyncio.Runner()
        if only:
            self.load_lookups(enriching_lookups(feeds, feeds.needed_for([only])))

    def __exit__(self, *_: object) -> None:
        self._runner.close()

    def load_lookups(self, names: Collection[str]) -> Mapping[str, LookupTable]:
        for name in sorted(names):
            table = asyncio.run(load_lookup(name, self._feeds.config.lookups[name]))
            self._references.set_lookup(name, table)
        return self._references.lookups

    def route(
        self, feed: str, file: InputFile, decoding: Decoding | None = None
    ) -> Iterator[Routed]:
        """`decoding` is the bare format of a stand-in feed."""
        plan = self._feeds.entrance(feed)
        # Two feeds may be given the same capture, and each must then meet its births in turn.
        seen = self._seen.with_births(self._births[feed])
        engine = RouteEngine(self._router, seen, ClockSteps(self._feeds))
        source, damaged = plan.sources[0], list[BadRow]()
        sent = file.messages(
            decoding or plan.config,
            source,
            self._receipt,
            wants=self._wanted_topics(plan),
            on_damage=damaged.append,
        )
        for batch in _batches(sent):
            # The wall clock is no receipt, and would give each alert a delay.
            for _, meta in batch:
                meta.receipt_known = self._knows_receipt or meta.received != self._receipt
            messages = Messages.of(batch)
            messages.lines_before = batch[0][1].index
            if self._references.answers:
                self._runner.run(self._answers.prepare(self._router, messages, feed, seen.births))
            if self._schemas:
                self._runner.run(self._schemas.prepare(messages))
            if any(meta.received != self._receipt for _, meta in batch):
                parts = engine.take(messages, as_feed=feed)
            else:  # With no times of receipt, nothing can show that a clock has stepped.
                parts = self._router.route(messages, seen, feed)
            yield from parts
        if held := engine.clocks.finish():
            yield Routed(held)
        if damaged:
            yield Routed(
                Pack(),
                [Dead(source=source, reason=each.reason, payload=each.payload) for each in damaged],
            )

    def _wanted_topics(self, plan: FeedPlan) -> Callable[[str], bool]:
        """A capture of a whole broker holds other feeds' messages too."""
        kinds = {self._feeds.source_type(source) for source in plan.sources}
        matchers = [matcher(plan.config.match, kind) for kind in kinds if plan.config.match]
        return lambda topic: not matchers or any(each(topic) is not None for each in matchers)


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
