"""Runs the sample through the proposed config, with the engine that a worker would."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from msgspec.structs import replace

from app.output.terminal import counted
from app.starter.plan import Plan
from feeds.enrich.references import References
from feeds.feedset import FeedSet
from feeds.infer.notes import Note, unsure
from feeds.infer.records import NO_RECEIPT, is_retained
from feeds.memory.unique import Seen
from feeds.messages import Message, Messages
from feeds.router import Routed, Router
from models.outputs import Dead
from models.readings import CLOCK, UNSTAMPED, Reading
from models.times import now_ms

_FLAGS = {
    CLOCK: ("time", "a stamp too far from its receipt, which was replaced"),
    UNSTAMPED: ("time", "no readable stamp, and got the time of receipt"),
}


@dataclass(slots=True)
class Result:
    """What one feed made of the sample."""

    has_time: bool = False  # Whether the feed names one.
    readings: int = 0
    newest: Reading | None = None
    keys: set[str] = field(default_factory=set)
    flags: Counter[str] = field(default_factory=Counter)
    # When each key was heard on each topic: by receipt, or else by its stamps.
    heard: dict[str, dict[str | None, list[int]]] = field(default_factory=dict)

    def add(self, reading: Reading, has_receipt: bool) -> None:
        self.readings += 1
        self.keys.add(reading.key)
        if not self.newest or reading.time >= self.newest.time:
            self.newest = reading
        meta, is_old = reading.meta, is_retained(reading.meta)
        self.flags.update(flag for flag in reading.flags if not (is_old and flag == CLOCK))
        if not is_old and (has_receipt or UNSTAMPED not in reading.flags or not self.has_time):
            topics = self.heard.setdefault(reading.key, {})
            times = topics.setdefault(meta.topic if has_receipt else None, [])
            times.append(meta.received if has_receipt else reading.time)

    def notes(self) -> Iterator[Note]:
        if not self.readings:
            yield unsure("from", "It made no reading of the sample.")
        for flag, count in sorted(self.flags.items()):
            setting, what = _FLAGS.get(flag, ("fields", f"the flag {flag}"))
            yield unsure(setting, f"{count:,} of {counted(self.readings, 'reading')} had {what}.")


@dataclass(slots=True)
class SampleResults:
    """The result of each feed, and the dead letters of each source."""

    results: dict[str, Result]
    dead: dict[str, list[Dead]] = field(default_factory=dict)

    def dead_letter_notes(self, source: str) -> Iterator[Note]:
        """For the first of each feed or topic, and of a few at most."""
        by_origin: dict[str | None, list[Dead]] = {}
        for letter in self.dead.get(source, ()):
            by_origin.setdefault(letter.feed or letter.topic, []).append(letter)
        if by_origin:
            total = counted(len(self.dead[source]), "dead letter")
            firsts = (
                f"{(origin or source)[:100]}: {it[0].reason[:300]}"
                for origin, it in list(by_origin.items())[:3]
            )
            yield unsure("type", f"The sample gave {total}. {'. '.join(firsts)}.")


def try_out(plan: Plan, feeds: FeedSet) -> SampleResults:
    trial, seen = (
        SampleResults({feed.name: Result(bool(feed.settings.get("time"))) for feed in plan.feeds}),
        Seen(),
    )
    for source, messages in plan.messages.items():
        for has_receipt, run in groupby(messages, lambda each: each[1].received != NO_RECEIPT):
            for routed in route(feeds, source, list(run), seen, has_receipt):
                trial.dead.setdefault(source, []).extend(routed.dead)
                for reading in routed.readings:
                    trial.results[reading.feed].add(reading, has_receipt)
    return trial


def route(
    feeds: FeedSet, source: str, messages: list[Message], seen: Seen, has_receipt: bool
) -> Iterator[Routed]:
    """A file's stamps are checked against the clock now, as an edge that read it would."""
    is_file = feeds.source_type(source) == "file"
    router = Router(feeds, References(feeds), check_clocks=has_receipt or is_file)
    now = now_ms()
    arrived = []
    for offset, (payload, meta) in enumerate(messages):
        at = meta.received if has_receipt else now
        arrived.append(
            (payload, replace(meta, source=source, received=at, ingested=at, offset=offset))
        )
    return router.route(Messages.of(arrived), seen)
