"""The problems that one partition's messages show: `dead_letters` and `wrong_clock`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import count
from typing import Any

from msgspec.structs import replace

from feeds.delivery.letters import MESSAGE_ID, MessageId
from feeds.feedset import FeedSet
from feeds.router import Messages, Routed
from feeds.streaks import EVERYONE, Streak, Streaks, Subject
from models.blocks import Block, envelopes_in
from models.columns import Column, mapped, values_of
from models.outputs import Dead
from models.packs import Pack
from models.problems import (
    DEAD_LETTERS,
    FEW_EVENTS,
    MANY_EVENTS,
    MAX_EXAMPLES,
    WRONG_CLOCK,
    Problem,
    Reporter,
    edge_labels,
)
from models.readings import UNSTAMPED, Meta
from models.shares import Changes
from models.times import HOUR_MS

_INVALID_FOR_AFTERS = 10  # A probe may give nothing but "ERR" for a while, and the fleet be well.
_LOOK_EVERY_MS = 1_000
_BACKLOG_MS = 60_000
_SENDER = ("edge", "source", "topic", "peer")
_DEAD, _STAMPS, _INVALID = "dead", "stamps", "invalid"
_STEPPED, _REPLACED = "stepped", "replaced"
_STAMP_FAULTS = {
    _STEPPED: "clocks have stepped back, so their readings are shifted to the present",
    _REPLACED: "stamps are too far from their receipt, so the time of receipt is used",
    UNSTAMPED: "stamps are absent or unreadable, so the time of receipt is used",
}
_SET_CLOCKS = "set those devices' clocks, or see the feed's `time`, `max_ahead` and `max_behind`"
_MEND_TIME = "check that the feed's `time` names the stamp's field, with its `format` or `unit`"


class FeedProblems:
    """Tracks one partition's dead letters and wrong clocks: a Share, which reports to its task.

    The health stage tells frequent dead letters from strays. Those that come hours apart it would
    forget, so they are held as a problem here, for as long as their sender sends nothing better.
    """

    def __init__(self, feedset: FeedSet, reporter: Reporter, scope: str) -> None:
        self._config, self._plans = feedset.config, feedset.plans
        self._identities = feedset.identities
        self._reporter, self._scope = reporter, scope
        self._streaks = Streaks()
        self._looked_at = 0
        self._held: dict[Subject, Problem] = {}

    def take_messages(self, messages: Messages, dead: Mapping[MessageId, str], now: int) -> None:
        """Some messages, and the reasons of those that gave dead letters."""
        if not messages or not (dead or self._streaks.subjects(_DEAD)):
            return
        meta = messages.meta
        well: set[object] = set()  # Those that have been heard well, since anyone last failed.
        senders = zip(*(meta[name] for name in _SENDER), strict=True)
        ids = zip(*(meta[name] for name in MESSAGE_ID), strict=True)
        for row, (id_, sender) in enumerate(zip(ids, senders, strict=True)):
            if id_ in dead:
                subject = Subject(_DEAD, *sender[:2])
                self._dead_letter(subject, messages.envelope(row), dead[id_], now)
                well.clear()
            elif sender not in well:
                well.add(sender)
                self._good(Subject(_DEAD, *sender[:2]), _sender(*sender[2:]))

    def take_refusal(self, letter: Dead, now: int) -> None:
        """A message that never reached a feed."""
        at = letter.received or now
        meta = Meta(letter.edge or "", letter.source, at, at, topic=letter.topic, peer=letter.peer)
        subject = Subject(_DEAD, meta.edge, meta.source)
        self._dead_letter(subject, replace(meta, tags=letter.tags), letter.reason, now)

    def take_written(self, block: Block, refused: Mapping[int, str], now: int) -> None:
        """Readings that went to their feed's topic, and by place why some were refused."""
        if not refused and all(each.part != block.feed for each in self._streaks.subjects(_DEAD)):
            return
        counted: set[object] = set()
        for place, meta in zip(block.places, envelopes_in(block.meta), strict=True):
            subject = Subject(_DEAD, meta.edge, meta.source, block.feed)
            if place not in refused:
                self._good(subject, _sender(meta.topic, meta.peer))
            elif (message := (subject, meta.offset, meta.index)) not in counted:
                counted.add(message)
                self._dead_letter(subject, meta, refused[place], now)

    def take_fields(self, routed: Routed, messages: Messages, now: int) -> None:
        """Finds failing models, and fields that are invalid even in what `where` dropped."""
        for problem in routed.problems:
            self._reporter.note(problem)
        invalid, readings = Counter[Subject](), Counter[tuple[str, str]]()
        for (feed, edge, source, flags), number in routed.flag_counts.items():
            readings[edge, feed] += number
            for kind, _, field in (flag.partition(":") for flag in flags):
                if kind == _INVALID and source in self._plans[feed].sources:
                    invalid[Subject(_INVALID, edge, feed, field)] += number
        for subject in {*invalid, *self._streaks.subjects(_INVALID)}:
            if not (total := readings[subject.edge, subject.name]):
                continue
            if invalid[subject] < total:
                self._streaks.end(subject, EVERYONE)
            elif meta := self._last_for(subject, messages):
                self._bad(subject, EVERYONE, meta, "", now).count += invalid[subject] - 1

    def take_readings(self, pack: Pack, now: int) -> None:
        """Readings whose times are settled. Finds the devices whose stamps are of no use."""
        watched = {subject.name for subject in self._streaks.subjects(_STAMPS)}
        faults = {id(block): self._stamp_faults(block) for block in pack.blocks}
        watched.update(b.feed for b in pack.blocks if any(values_of(faults[id(b)])))

        def rows(block: Block) -> Iterable[Any] | None:
            columns = block.meta["edge"], block.keys, block.times, faults[id(block)]
            return zip(count(), *columns) if block.feed in watched else None

        for block, taken in Pack(pack.blocks).runs(rows) if watched else ():
            assert block
            for row, edge, key, time, fault in taken:
                subject = Subject(_STAMPS, edge, block.feed)
                if fault:
                    self._bad(subject, key, block.reading(row).meta, fault, now).time = time
                elif streaks := self._streaks.of(subject):
                    # A backlog from before a step does not show that the clock is right again.
                    streak = streaks.get(key)
                    if not (
                        streak and streak.detail == _STEPPED and time < streak.time - _BACKLOG_MS
                    ):
                        self._good(subject, key)

    def report(self, now: int) -> None:
        """Say what is wrong now. It does so once a second at most."""
        if abs(now - self._looked_at) >= _LOOK_EVERY_MS:
            self._report(now)

    def retire_edge(self, edge: str) -> None:
        self._streaks.end_all(lambda subject: subject.edge == edge)

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        """What a source sent before an edit removed it is over."""
        self._streaks.restore(pieces)
        self._streaks.rename(self._renamed)
        self._streaks.end_all(lambda it: it.kind == _DEAD and it.name not in self._config.sources)

    def changes(self) -> Changes:
        return self._streaks.changes()

    def _renamed(self, subject: Subject) -> Subject:
        current = self._identities.current
        if subject.kind != _DEAD:
            return subject._replace(name=current("feed", subject.name))
        return subject._replace(
            name=current("source", subject.name), part=current("feed", subject.part)
        )

    def _report(self, now: int) -> None:
        self._looked_at = now
        self._streaks.forget_old(now)
        self._held = {}
        for subject, streaks in self._streaks:
            current = {who: each for who, each in streaks.items() if each.is_current(now)}
            is_in_use = subject.kind == _DEAD or subject.name in self._plans
            if is_in_use and (problem := self._problem(subject, current)):
                self._held[subject] = problem
        self._reporter.hold(self._scope, self._held.values())

    def _good(self, subject: Subject, sender: str) -> None:
        self._streaks.end(subject, sender)
        self._streaks.end(subject, EVERYONE)

    def _bad(self, subject: Subject, sender: str, meta: Meta, detail: str, now: int) -> Streak:
        labels = self._labels(meta)
        for who in dict.fromkeys((EVERYONE, sender)):
            streak = self._streaks.extend(subject, who, meta.received, now)
            streak.detail, streak.labels = detail, labels
        # In a backlog, it could be over before the next report.
        is_new = subject.kind == _STAMPS and subject not in self._held
        if is_new and _is_proven(streak, self._config.problems.after):
            self._report(now)
        return streak

    def _labels(self, meta: Meta) -> dict[str, str]:
        source = self._config.sources.get(meta.source)
        if not meta.edge or (source and source.type == "kafka"):
            return {"source": meta.source}
        return edge_labels(meta.edge, meta.tags, source=meta.source)

    def _dead_letter(self, subject: Subject, meta: Meta, reason: str, now: int) -> None:
        sender, reason, at = _sender(meta.topic, meta.peer), reason[:300], meta.received
        self._bad(subject, sender, meta, reason, now)
        if not any(_is_slow(self._streaks.of(subject).get(who)) for who in (sender, EVERYONE)):
            streak = Streak(at, at, count=1, detail=reason, labels=self._labels(meta))
            self._reporter.note(_dead_letters(subject, streak, [sender]))

    def _last_for(self, subject: Subject, messages: Messages) -> Meta | None:
        edges, sources = messages.meta["edge"], messages.meta["source"]
        own = self._plans[subject.name].sources
        rows = (
            r
            for r in reversed(range(len(messages)))
            if edges[r] == subject.edge and sources[r] in own
        )
        return next(map(messages.envelope, rows), None)

    def _stamp_faults(self, block: Block) -> Column:
        plan = self._plans.get(block.feed)

        def fault(
            flags: tuple[str, ...], stamp: int | None, source: str, shifted_by: str | None
        ) -> str | None:
            if shifted_by:
                return _STEPPED if shifted_by == block.feed else None
            if not plan or source not in plan.sources:
                return None  # A derived feed's flags are those of the feed that it reads.
            if stamp is not None:
                return _REPLACED
            return UNSTAMPED if plan.config.time and UNSTAMPED in flags else None

        return mapped(
            fault, block.flags, block.stamps, block.meta["source"], block.meta["shifted_by"]
        )

    def _problem(self, subject: Subject, streaks: Mapping[str, Streak]) -> Problem | None:
        after = self._config.problems.after
        if subject.kind == _STAMPS:
            return _wrong_clock(subject, streaks, after)
        if subject.kind == _INVALID:
            streak = streaks.get(EVERYONE)
            lasts = streak and streak.last - streak.since >= _INVALID_FOR_AFTERS * after
            return (
                _unreadable(subject, streak)
                if streak and lasts and streak.count >= MANY_EVENTS
                else None
            )
        if not (slow := _failing(streaks, {who for who in streaks if _is_slow(streaks[who])})):
            return None
        problem = _dead_letters(subject, max(slow.values(), key=lambda s: s.last), sorted(slow))
        return replace(problem, count=sum(s.count for s in slow.values()), last=0, at_once=True)


def _sender(topic: str | None, peer: str | None) -> str:
    return " from ".join(filter(None, (topic, peer)))[:200]


def _is_slow(streak: Streak | None) -> bool:
    return streak is not None and streak.count >= FEW_EVENTS and streak.longest_gap > HOUR_MS


def _failing(streaks: Mapping[str, Streak], senders: Set[str]) -> dict[str, Streak]:
    """The streaks of these senders. If everyone fails, those of all who have taken part in that."""
    if EVERYONE in senders:
        since = streaks[EVERYONE].since
        found = {w: s for w, s in streaks.items() if w and (w in senders or s.last >= since)}
        return found or {EVERYONE: streaks[EVERYONE]}
    return {who: streak for who, streak in streaks.items() if who in senders}


def _line(labels: Mapping[str, str]) -> str:
    return "/".join(labels[name] for name in ("edge", "source") if name in labels)


def _dead_letters(subject: Subject, streak: Streak, senders: Sequence[str]) -> Problem:
    key, feed = _line(streak.labels), subject.part
    what = f"{key} goes on sending what no feed can read: {streak.detail}"
    remedy = "see `headwater dead`; mend the sender or the feed, and then redrive them"
    if feed:
        what = f"the topic of the feed {feed} goes on refusing readings of {key}: {streak.detail}"
        remedy = "mend the feed or its `schema`; the rules and sinks still get those readings"
    return Problem(
        rule=DEAD_LETTERS,
        key=key,
        cause=feed and f"topic of {feed}",
        what=what,
        remedy=remedy,
        labels=streak.labels | ({"feed": feed} if feed else {}),
        count=streak.count,
        examples=tuple(filter(None, senders))[:MAX_EXAMPLES],
        since=streak.since,
        last=streak.last,
    )


def _unreadable(subject: Subject, streak: Streak) -> Problem:
    key, feed, field = _line(streak.labels), subject.name, subject.part
    return Problem(
        rule=DEAD_LETTERS,
        key=key,
        cause=f"field {feed}.{field}",
        what=f"the feed {feed} can read `{field}` in nothing that {key} sends, so it is None",
        remedy="give the field another type or a `pattern`, or list the value under `missing`",
        labels=streak.labels | {"feed": feed},
        count=streak.count,
        unit="reading",
        since=streak.since,
        at_once=True,
    )


def _is_proven(streak: Streak, after: int) -> bool:
    lasted = streak.count >= FEW_EVENTS and streak.last - streak.since >= after
    return lasted or streak.detail == _STEPPED


def _wrong_clock(subject: Subject, streaks: Mapping[str, Streak], after: int) -> Problem | None:
    senders = {
        w for w, each in streaks.items() if _is_proven(each, after) or each.count >= MANY_EVENTS
    }
    if not (wrong := _failing(streaks, senders)):
        return None
    kinds = {streak.detail for streak in wrong.values()}
    labels = next(iter(wrong.values())).labels
    where = f" at edge {labels['edge']}" if "edge" in labels else ""
    faults = ", and ".join(text for kind, text in _STAMP_FAULTS.items() if kind in kinds)
    return Problem(
        rule=WRONG_CLOCK,
        key=subject.name,
        cause=f"stamps{where}",
        what=f"in the feed {subject.name}{where}, devices' {faults}",
        remedy=_MEND_TIME if kinds == {UNSTAMPED} else _SET_CLOCKS,
        labels=labels | {"feed": subject.name},
        count=len(wrong),
        unit="device",
        examples=tuple(sorted(wrong)[:MAX_EXAMPLES]),
        since=min(streak.since for streak in wrong.values()),
        at_once=any(_is_proven(streaks[who], after) for who in senders),
    )
