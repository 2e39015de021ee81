"""Where a `notify` sink's messages go: to its `url`, or to the addresses in a lookup.

An address is a secret. Each worker reads the column for itself, so it is not in NAME.reference.
Elsewhere an address is *sealed*: a digest stands for it, which only a worker that has had the
address can turn back.
"""

import asyncio
import hmac
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from agents.sinks.interface import Event
from agents.sinks.known_addresses import remember
from agents.sinks.notify import keeps_incidents
from agents.sinks.services import load_service
from clients.cancelling import cancel
from clients.lookups import load_lookup, lookup_problem, watch_lookups
from clients.threads import in_own_thread
from feeds.enrich.lookups import LookupTable, row_key
from models.config import Config
from models.config.sinks import NotifySink
from models.faults import UserError
from models.problems import MAX_EXAMPLES, Problem, Reporter
from models.readings import Reading
from models.times import now_ms

OWN_URL = ""  # In place of a sealed address, the sink's `url`.


class AddressBook:
    """One sink's addresses, by the keys of their rows. With no `to` it has only the `url`."""

    def __init__(self, sink: NotifySink, by: Sequence[Callable[[Reading], Any]] = ()) -> None:
        self._sink = sink
        self._by = by
        self._rows: dict[str, str] = {}
        self._urls = {OWN_URL: sink.url}
        self._abandoned: set[str] = set()
        self._file: Path | None = None

    def open(self, file: Path) -> None:
        """Learn the addresses that its rows had before, to which incidents may be bound."""
        self._file = file
        for address in remember(file, None if self._sink.to else (), now_ms()):
            self._seal(address)

    def save(self) -> None:
        listed = {self._urls[it].get_secret_value() for it in self._rows.values() if it != OWN_URL}
        if self._file:
            remember(self._file, listed, now_ms())

    def fill(self, table: LookupTable) -> list[str]:
        """Returns the rows whose addresses Apprise cannot use. It blocks for a long table."""
        assert self._sink.to
        rows, unusable = {}, []
        for key, row in table.rows.items():
            if address := (row[self._sink.to.column] or "").strip():
                if (sealed := self._seal(address)) is not None:
                    rows[key] = sealed
                else:
                    unusable.append(key)
        self._rows, self._abandoned = rows, self._abandoned - set(rows.values())
        return unusable

    def address_of(self, event: Event) -> str:
        """The one that it is bound to, if that can still be used, and otherwise its row's."""
        if event.to is not None and event.to not in self._abandoned and event.to in self._urls:
            return event.to
        return self._rows.get(self.row_of(event) or "", OWN_URL)

    def row_of(self, event: Event) -> str | None:
        return row_key(*(key(event.reading) for key in self._by)) if self._by else None

    def url(self, sealed: str) -> SecretStr:
        return self._urls.get(sealed, self._sink.url)

    def keeps_incidents(self, sealed: str) -> bool:
        return keeps_incidents(self.url(sealed))

    def abandon(self, sealed: str) -> None:
        """If no row has it any longer, what is bound to it goes to its row's new address."""
        if sealed != OWN_URL and sealed not in self._rows.values():
            self._abandoned.add(sealed)

    def _seal(self, address: str) -> str | None:
        own = self._sink.url.get_secret_value()
        digest = hmac.digest(own.encode(), address.encode(), "sha256")[:16].hex()
        sealed = OWN_URL if address == own else digest
        if sealed not in self._urls:
            try:
                load_service(SecretStr(address))
            except UserError:
                return None
            self._urls[sealed] = SecretStr(address)
        return sealed


class AddressLoader:
    """Keeps an address book filled from its lookup. Until that loads, the `url` gets everything."""

    def __init__(self, config: Config, name: str, book: AddressBook, reporter: Reporter) -> None:
        sink = config.sinks[name]
        assert isinstance(sink, NotifySink) and sink.to
        self._name, self._to = name, sink.to
        self._lookup = config.lookups[sink.to.lookup].of_addresses(sink.to.column)
        self._config = config.model_copy(update={"lookups": {sink.to.lookup: self._lookup}})
        self._book = book
        self._reporter = reporter
        self._in_force: dict[str, LookupTable] = {}
        self._watching: asyncio.Task[None] | None = None

    async def start(self) -> None:
        with suppress(Exception):  # The watcher goes on trying, and reports why it fails.
            await self._use(await load_lookup(self._to.lookup, self._lookup))
        self._watching = asyncio.create_task(self._watch())

    async def close(self) -> None:
        await cancel([self._watching] if self._watching else [])

    async def _watch(self) -> None:
        known = {name: table.version for name, table in self._in_force.items()}
        watched = watch_lookups(
            self._config,
            [self._to.lookup],
            known,
            self._in_force,
            self._reporter,
            scope=f"addresses/{self._name}",
        )
        async with aclosing(watched) as changes:
            async for _, table in changes:
                await self._use(table)

    async def _use(self, table: LookupTable) -> None:
        unusable = await in_own_thread(self._book.fill, table)
        await in_own_thread(self._book.save)
        self._in_force[self._to.lookup] = table
        problems = [self._problem(unusable)] if unusable else []
        self._reporter.hold(f"unusable addresses/{self._name}", problems)

    def _problem(self, rows: list[str]) -> Problem:
        what, remedy = unusable_addresses(self._to.lookup, self._to.column, rows)
        return lookup_problem(self._to.lookup, what, remedy, f"addresses in {self._to.column}")


def unusable_addresses(lookup: str, column: str, rows: Sequence[str]) -> tuple[str, str]:
    """What is wrong, and the way out. They name the rows, and never show an address."""
    more = len(rows) - MAX_EXAMPLES
    some = ", ".join(rows[:MAX_EXAMPLES]) + (f" and {more:,} more" if more > 0 else "")
    return (
        f"in the lookup {lookup!r}, the {column!r} of {some} is no address that Apprise can use",
        "write it like mailto://... or slack://...; until then those alerts go to the sink's `url`",
    )
