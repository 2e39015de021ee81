"""When an edge reads a source that another may be reading.

The first to claim it reads, and the other stands by and raises `edge_conflict`. That one takes over
when the reader is gone, if nothing would count twice by that: an MQTT session goes with the turn,
but an edge that has stood by for a table would send all of it again.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from msgspec import Struct, msgpack

from clients.cancelling import cancel
from edge import log
from edge.line import SourcePort
from edge.sharing.machine import MachineClaim
from edge.sharing.places import AddressScope, Rival, SharedPlace, SourceClaim
from edge.store import Deposit, Store
from models.config import Config
from models.problems import EDGE_CONFLICT, Problem

if TYPE_CHECKING:
    from edge.sharing.fleet import FleetClaims

_LOOK_S = 0.5
_RESTART_S = 15  # What a reader is given to come back, at most.
_GOODBYE_S = 2.5
_CURSORS = "/turns"  # No source has such a name.


class _Memory(Struct):
    """What the spool keeps of a place."""

    session: str | None = None  # That of the edge that we followed, or would follow.
    stands_by_for: str | None = None  # Once that has lasted for `problems.after`.


class Turns:
    """Runs one source only while no other edge reads the same place.

    `fleet` is None if no edge on another machine can have it, or this one has no Kafka to ask.
    """

    def __init__(
        self,
        config: Config,
        store: Store,
        line: SourcePort,
        place: SharedPlace,
        fleet: "FleetClaims | None",
        run: int,
    ) -> None:
        self._edge = config.edge.name
        self._after_s = config.problems.after / 1000
        self._store = store
        self._line = line
        self._place = place
        self._fleet = fleet
        self._machine = list(map(MachineClaim, place.keys))
        self._run = run
        stored = next(
            filter(None, map(store.spool.cursors.get(_CURSORS, {}).get, place.keys)), None
        )
        self._memory = msgpack.decode(stored, type=_Memory) if stored else _Memory()
        if getattr(config.sources[line.name], "edges", None) == [self._edge]:  # It is settled.
            self._remember(self._memory.session, None)

    async def run(self, listen: Callable[[], Coroutine[Any, Any, None]]) -> None:
        try:
            # No claim in Kafka stops us reading a server nearby, so an alarm need not wait for one.
            if self._fleet and (
                self._place.reach is AddressScope.WORLD or not self._line.feeds_alarms
            ):
                await self._fleet.first_look()
            while True:
                await self._wait_for_turn()
                reading = asyncio.create_task(listen())
                try:
                    await self._keep_turn(reading)
                finally:
                    await cancel([reading], _GOODBYE_S)
                self._give_up()
                self._line.down("another edge has claimed it")
        finally:
            self._release_machine()
            self._report(None)

    async def _wait_for_turn(self) -> None:
        memory, met_at = self._memory, None
        heard_at = time.monotonic() if memory.stands_by_for else None
        while True:
            rival, now = await self._rival(), time.monotonic()
            if rival and rival.is_heard:
                if is_sure := self._is_sure(rival):
                    met_at, heard_at = met_at or now, now
                has_lasted = is_sure and met_at is not None and now - met_at >= self._after_s
                reader = rival.reader
                self._remember(reader.session, reader.edge if has_lasted else memory.stands_by_for)
                self._stand_by(reader.edge, _reads(reader.edge) if is_sure else None)
            elif memory.stands_by_for and not self._may_follow(rival):
                self._stand_by(memory.stands_by_for, _keeps_the_place(memory.stands_by_for))
            elif heard_at and now - heard_at < min(_RESTART_S, self._after_s):
                self._stand_by(rival.reader.edge if rival else memory.stands_by_for or "", None)
            elif await self._take():
                return
            await asyncio.sleep(_LOOK_S)

    async def _rival(self) -> Rival | None:
        for claim in self._machine:
            if holder := await claim.holder():
                return Rival(holder, is_heard=True)
        return self._certain_rival()

    def _certain_rival(self) -> Rival | None:
        """At an address such as 192.168.1.10, the other edge may well have another server."""
        is_certain = self._place.reach is AddressScope.WORLD
        return self._fleet.rival(self._place.key) if self._fleet and is_certain else None

    def _is_sure(self, rival: Rival) -> bool:
        """A claim in Kafka may be that of an edge that is long gone."""
        fleet = self._fleet
        return not fleet or rival != self._certain_rival() or fleet.has_answered(self._place.key)

    def _may_follow(self, rival: Rival | None) -> bool:
        """An edge that Kafka does not hear may be reading still, into its spool."""
        is_blind = (
            self._fleet and self._place.reach is AddressScope.WORLD and not self._fleet.is_current
        )
        return self._place.can_hand_over and not rival and not is_blind

    async def _take(self) -> bool:
        line = self._line
        reader = SourceClaim(self._edge, self._memory.session or line.identity, self._run)
        for claim in self._machine:
            if not await claim.take(reader):
                self._release_machine()
                return False
        if self._fleet and self._place.reach is AddressScope.WORLD:
            await self._fleet.take(self._place.key, reader)
            if self._certain_rival():
                self._give_up()
                return False
        if line.stands_by:
            log.info("source %s: the other edge has gone, so this one reads it", line.name)
            line.tick()
        line.identity, line.stands_by = reader.session, None
        self._remember(self._memory.session, None)
        self._report(None)
        return True

    async def _keep_turn(self, reading: "asyncio.Task[None]") -> None:
        while not self._certain_rival():
            await asyncio.wait([reading], timeout=_LOOK_S if self._fleet else None)
            if reading.done():
                reading.result()
                return
            if self._fleet and self._place.reach is AddressScope.SITE:
                await self._tell_of_doubt(self._fleet)

    async def _tell_of_doubt(self, fleet: "FleetClaims") -> None:
        """Both go on reading, for to stop would silence a site that has a server of its own."""
        key = self._place.key
        rival = fleet.rival(key)
        if rival and rival.is_heard:
            fleet.give_up(key)
        elif rival or not fleet.is_ours(key):
            await fleet.take(key, SourceClaim(self._edge, self._line.identity, self._run))
        self._report(_may_read(rival.reader.edge) if rival and fleet.has_answered(key) else None)

    def _release_machine(self) -> None:
        for claim in self._machine:
            claim.release()

    def _give_up(self) -> None:
        self._release_machine()
        if self._fleet:
            self._fleet.give_up(self._place.key)

    def _stand_by(self, other: str, conflict: tuple[str, str] | None) -> None:
        line = self._line
        if not line.stands_by:
            log.warning("source %s: the edge %s reads it, so this one stands by", line.name, other)
            line.stands_by = f"it is left to the edge {other}"
        self._report(conflict)

    def _report(self, conflict: tuple[str, str] | None) -> None:
        name, problems = self._line.name, []
        if conflict:
            what, remedy = conflict
            problems.append(
                Problem(
                    rule=EDGE_CONFLICT,
                    key=name,
                    cause="source",
                    what=f"edge {self._edge} has the source {name} too: {what}",
                    remedy=remedy,
                    labels={"source": name},
                    values={"source": name},
                )
            )
        self._store.reporter.hold(f"turns/{name}", problems)

    def _remember(self, session: str | None, stands_by_for: str | None) -> None:
        memory = self._memory
        session = session or memory.session
        if (session, stands_by_for) != (memory.session, memory.stands_by_for):
            memory.session, memory.stands_by_for = session, stands_by_for
            cursors = dict.fromkeys(self._place.keys, msgpack.encode(memory))
            self._store.put(Deposit(_CURSORS, (), 0, cursors=cursors))


def _reads(other: str) -> tuple[str, str]:
    return f"edge {other} reads it, so this one stands by", f"give the source `edges: [{other}]`"


def _keeps_the_place(other: str) -> tuple[str, str]:
    return (
        f"edge {other} read it and is not heard now, and this one would read the same again",
        f"start {other}, or name this edge alone in the source's `edges`",
    )


def _may_read(other: str) -> tuple[str, str]:
    return (
        f"edge {other} reads the same private address, so everything may count twice",
        "if that is one server, name one edge in the source's `edges`; "
        "if each edge has its own, give the source `shared: false`",
    )
