"""The dead letters that have not been redriven, by cause and then by the device that sent them."""

import asyncio
from operator import attrgetter
from typing import Annotated, Any

from msgspec import Meta, Struct

from app.dashboard.store.follower import ViewStore
from app.dashboard.store.letters import (
    LETTERS_KEPT,
    DeadLetterTable,
    LetterSample,
    RedriveTable,
    decode_letters,
)
from app.dashboard.views.paging import Order, Page, PeriodListing, page_of, period_of, place_of
from models.times import format_time

_FEW_DEVICES, _MANY_DEVICES = 10, 1_000
_MARKED_AT_ONCE = 1_000
_TALLY = "sum(count), min(first), max(last)"


class DeadListing(PeriodListing, kw_only=True):
    """A request for dead letters. A period is of when they were made, to within an hour."""

    source: Annotated[str, Meta(description="Or sink:NAME, topic:NAME, agent:NAME.")] | None = None
    feed: str | None = None
    cause: Annotated[str, Meta(description="One cause's id, for more of its devices.")] | None = (
        None
    )
    order: Order = "desc"


class DeadSender(Struct):
    """One device's dead letters of one cause, with the newest few."""

    device: str  # Its topic, or else its peer.
    edge: str
    count: int
    first: str
    last: str
    letters: list[LetterSample]


class DeadCause(Struct):
    """The dead letters of one source and feed whose reasons differ only in their particulars."""

    id: str
    source: str
    feed: str | None
    reason: str
    count: int
    first: str
    last: str
    device_count: int
    devices: list[DeadSender]  # The busiest.


class DeadPage(Page[DeadCause], kw_only=True):
    """One page of causes, the latest first."""

    letters: int  # Of all the causes that match.
    redriven: int  # Those that match too, but are left out since they were redriven.


class DeadView:
    """Answers queries about dead letters."""

    def __init__(self, store: ViewStore) -> None:
        self._letters, self._db = store.follow(DeadLetterTable), store.db
        self._redrives = store.follow(RedriveTable)
        store.db.define("casefold", str.casefold)

    async def page(self, listing: DeadListing) -> DeadPage:
        terms, values = ["last >= ? AND first < ?"], list[Any](period_of(listing.from_, listing.to))
        for name in ("source", "feed", "cause"):
            if (wanted := getattr(listing, name)) is not None:
                terms, values = [*terms, f"{name} = ?"], [*values, wanted]
        if text := listing.q.strip().casefold():
            terms.append("instr(casefold(device || ' ' || edge || ' ' || pattern), ?)")
            values.append(text)
        redriven = await self._read()
        run, matching = self._db.run, f"FROM dead WHERE {' AND '.join(terms)}"
        rows = f"{matching} AND count > 0"
        select = f"SELECT cause, source, feed, pattern, {_TALLY}, count(DISTINCT device || edge)"
        causes = {row[0]: row for row in run(f"{select} {rows} GROUP BY 1", *values)}

        def sender(cause: str, device: str, edge: str, count: int, *times: int) -> DeadSender:
            select = f"SELECT letters {rows} AND cause = ? AND device = ? AND edge = ?"
            stored = run(f"{select} ORDER BY last DESC LIMIT 5", *values, cause, device, edge)
            letters = [it for (each,) in stored for it in reversed(decode_letters(each))]
            letters = [it for it in letters if it.id not in redriven]
            letters.sort(key=attrgetter("written"), reverse=True)
            first, last = map(format_time, times)
            return DeadSender(device, edge, count, first, last, letters[:LETTERS_KEPT])

        def show(id_: str) -> DeadCause:
            _, source, feed, pattern, count, first, last, devices = causes[id_]
            select = f"SELECT cause, device, edge, {_TALLY} {rows} AND cause = ? GROUP BY 2, 3"
            most = _MANY_DEVICES if listing.cause else _FEW_DEVICES
            found = run(f"{select} ORDER BY 4 DESC, 2, 3 LIMIT ?", *values, id_, most)
            senders = [sender(*row) for row in found]
            reasons = {letter.reason for it in senders for letter in it.letters}
            reason = reasons.pop() if len(reasons) == 1 else pattern
            times = format_time(first), format_time(last)
            return DeadCause(id_, source, feed, reason, count, *times, devices, senders)

        page = page_of([place_of(row[6], id_) for id_, row in causes.items()], listing, show)
        [(waiting, gone)] = run(f"SELECT sum(count), sum(redriven) {matching}", *values)
        return DeadPage(page.items, page.total, page.next, letters=waiting or 0, redriven=gone or 0)

    async def _read(self) -> set[str]:
        """Brings the counts up to date, and returns the ids of the letters that were redriven."""
        self._redrives.ask()
        letters = await self._letters.read()
        if new := list((await self._redrives.read()).ids - letters.redriven):
            letters = await self._letters.read(exact=True)  # It must have what it is to mark.
            for at in range(0, len(new), _MARKED_AT_ONCE):
                letters.mark_redriven(new[at : at + _MARKED_AT_ONCE])
                await asyncio.sleep(0)
        return letters.redriven
