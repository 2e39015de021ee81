"""The edge's own problems: one list for its heartbeats, its endpoints and `status --edge`."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from edge import log
from edge.line import SourcePort
from edge.room import FillLimit
from edge.store import Store
from models.config import Config
from models.losses import Loss
from models.problems import BUILT_IN_RULES, SPOOL_FULL, Identity, Problem, combined

# A full spool has a little room after each shipment, which does not end its being full.
_RELIEF_MS = 10_000
# A large file or table may outpace a working uplink for this many times `problems.after`.
PACED_AFTERS = 10


class OwnProblems:
    """Gathers the problems of the edge's sources, spool and uplink.

    Conditions are timed on the edge's clock, and recent events on the wall clock.
    """

    def __init__(self, config: Config, store: Store, lines: Mapping[str, SourcePort]) -> None:
        self._edge = config.edge.name
        self._after = config.problems.after
        self._store = store
        self._lines = lines
        self._since: dict[Identity, int] = {}
        self._held_back: dict[str, tuple[int, int]] = {}  # By source: since when, and until.
        self._holding: set[str] = set()
        self._in_backlog: list[Problem] = []
        before = store.spool.snapshot
        self._recent = combined(before.events if before else [])
        known = before.evicted if before else None
        self.evicted = store.count("evicted") if known is None else known
        self._damaged = 0
        store.take_events = self._take_events

    def look(self) -> None:
        """Bring them up to date. It is called several times a second."""
        store, now = self._store, self._store.clock.now()
        store.reporter.hold("spool", [*self._full_spool(now), *self._failing_disk()])
        evicted, damaged = store.count("evicted"), store.spool.damaged
        loss = Loss(self._edge, evicted - self.evicted, 0, damaged - self._damaged)
        self.evicted, self._damaged = evicted, damaged
        self._remember(loss.problems())  # The workers learn of these from the ledger.
        store.collect_events()
        self.held()

    def held(self) -> list[Problem]:
        now, held = self._store.clock.now(), combined(self._store.reporter.held())
        self._since = {it: self._since.get(it, now) for it in held}
        return [replace(each, since=each.since or self._since[it]) for it, each in held.items()]

    def recent(self) -> list[Problem]:
        """The events whose alerts are still open."""
        clock = self._store.clock
        recent = still_open(self._recent.values(), clock.now() + clock.correction())
        self._recent = combined(recent)
        return recent

    def ahead_of_backlog(self, has_backlog: bool) -> list[Problem]:
        """A heartbeat that says the spool is full is last in it, so each shipment says so too.

        That goes on until the backlog is gone, or its heartbeats would raise the alert anew.
        """
        before = self._store.clock.now() - self._after
        lasting = [it for it in self.held() if it.rule == SPOOL_FULL and it.since <= before]
        fresh = [replace(problem, since=0, at_once=True) for problem in lasting]
        self._in_backlog = (fresh or self._in_backlog) if has_backlog else []
        return self._in_backlog

    def _take_events(self) -> list[Problem]:
        now, noted = self._store.clock.now(), self._store.reporter.take_noted()
        self._remember(noted)
        return [replace(event, since=event.since or now) for event in noted]

    def _remember(self, events: Iterable[Problem]) -> None:
        for event in events:
            now = self._store.clock.now() + self._store.clock.correction()
            if event.identity not in self._recent and BUILT_IN_RULES[event.rule].event_ms:
                log.error("%s: %s", event.rule, event.message)
            dated = replace(event, since=now, last=now)
            self._recent = combined([*self._recent.values(), dated])

    def _full_spool(self, now: int) -> list[Problem]:
        for name, line in self._lines.items():
            since, until = self._held_back.get(name, (now, now))
            if line.is_held_back:
                self._held_back[name] = since, now
                is_paced = line.share is FillLimit.BULK and self._store.is_draining
                if not is_paced or now - since >= PACED_AFTERS * self._after:
                    self._holding.add(name)
            elif now - until > min(_RELIEF_MS, self._after // 2):
                self._held_back.pop(name, None)
                self._holding.discard(name)
        return [full_spool(self._edge, self._holding)] if self._holding else []

    def _failing_disk(self) -> list[Problem]:
        if not (problem := self._store.problem):
            return []
        return [
            Problem(
                rule=SPOOL_FULL,
                key=self._edge,
                cause="disk",
                what=f"edge {self._edge} holds its senders back: {problem}",
                remedy="free or mend the disk of edge.spool.path",
                values={"edge": self._edge},
            )
        ]


def full_spool(edge: str, held_back: Iterable[str]) -> Problem:
    return Problem(
        rule=SPOOL_FULL,
        key=edge,
        what=f"the spool of edge {edge} has no room for its sources",
        remedy="mend or widen its uplink, or raise edge.spool.max_size",
        examples=tuple(sorted(held_back)),
        values={"edge": edge},
    )


def still_open(events: Iterable[Problem], now: int) -> list[Problem]:
    """A clock that has stepped either way must not keep one open for ever."""
    return [it for it in events if abs(now - it.last) < (BUILT_IN_RULES[it.rule].event_ms or 0)]
