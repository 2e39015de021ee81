"""Sends each new row of a table as a JSON object. `sql_window` says which are new."""

import asyncio
import time

from clients.retries import Backoff
from clients.sql import Database, SqlError, driver
from edge import log
from edge.line import SourcePort
from edge.sources.losses import Losses, SourceLoss
from edge.sources.sql_restart import Ends, has_restarted
from edge.sources.sql_tables import SourceTable, open_table
from edge.sources.sql_window import CursorWindow
from models.config.sources import SqlSource
from models.times import now_ms


async def run(source: SqlSource, line: SourcePort) -> None:
    driver(source.url)
    backoff = Backoff(min(1, source.every / 1000), 30)
    with Losses(line) as losses:
        scanner = _Scanner(source, line, losses)
        while True:
            try:
                more = await scanner.scan()
            except SqlError as error:
                line.down(f"cannot read {source.table}: {error}")
                await backoff.wait()
                continue
            backoff.reset()
            if not more:
                await asyncio.sleep(source.every / 1000)


class _Scanner:
    """Scans a `sql` source's table, and spools the rows that it has not sent before."""

    def __init__(self, source: SqlSource, line: SourcePort, losses: Losses) -> None:
        self._source = source
        self._line = line
        self._losses = losses
        self._window = CursorWindow(line.cursors, f"{source.table}/{source.cursor}", source.overlap)

    async def scan(self) -> bool:
        """Returns whether there are more rows already."""
        line, window = self._line, self._window
        database = await line.fetch(Database, self._source.url)
        try:
            table = await line.fetch(open_table, database, self._source)
            await self._follow_ids(table)
            before, after = await line.fetch(table.snapshot, window.floor, window.limit)
            line.up()
            window.begin(time.monotonic_ns() // 1_000_000, before, after)
            await self._send_new_rows(table)
            await self._count_missed_rows(table)
        finally:
            await line.fetch(database.close)
        more = window.was_cut_short
        self._store(window.end(now_ms()))
        return more

    async def _send_new_rows(self, table: SourceTable) -> None:
        line, window = self._line, self._window
        while rows := await line.fetch(table.next_page):
            for batch in line.batches(rows, lambda row: len(row.json)):
                if new := [row for row in batch if window.is_new(row.identity, row.value)]:
                    messages = [line.message(row.json, self._source.table) for row in new]
                    await line.put_in_turn(messages, window.remember())

    async def _follow_ids(self, table: SourceTable) -> None:
        """Go back, if the table's ids have."""
        window = self._window
        now = await self._line.fetch(table.ends)
        if await self._line.fetch(_holds_new_rows, table, window.ends, now):
            log.info("source %s: the table's ids have started again", self._line.name)
            self._store(window.start_again() | window.keep_ends(now))
        elif now:
            cursors = window.keep_ends(now)
            if table.cursor_is_key and window.is_past(now.last.id):  # Its last rows are gone.
                last = table.key_row(now.last.id)
                cursors |= window.go_back_to(last.identity, last.value)
            self._store(cursors)

    async def _count_missed_rows(self, table: SourceTable) -> None:
        window, source = self._window, self._source
        if window.floor is None:
            return
        missed, cursors = window.recount(
            await self._line.fetch(table.count, window.counted_from, window.floor)
        )
        if missed:
            what = (
                f"missed rows of {source.table}, which appeared with a `{source.cursor}` below "
                f"{window.floor!r:.60} after it had read past that"
            )
            remedy = (
                "use a `cursor` that only rises, such as a serial id, or raise `overlap` above "
                "the longest delay; load the missed rows from a file"
            )
            cursors |= self._losses.add(SourceLoss("sql_behind", what, remedy, "row", missed))
        self._store(cursors)

    def _store(self, cursors: dict[str, bytes | None]) -> None:
        if cursors:
            self._line.put([], cursors)


def _holds_new_rows(table: SourceTable, before: Ends | None, now: Ends | None) -> bool:
    """Whether whatever the table holds from now on is new, whatever its ids."""
    if not before or before == now:
        return False
    if not now:
        return table.reuses_ids and table.is_empty()
    return has_restarted(before, now, table.row_with(before.last.id), table.reuses_ids)
