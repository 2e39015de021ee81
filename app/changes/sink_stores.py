"""Looks into the table or folder that a sink would write to, and changes nothing there."""

import asyncio
from pathlib import Path
from typing import NamedTuple

from agents.sinks.files.naming import joined
from agents.sinks.files.stores import FileStore, store_of
from agents.sinks.plan import SinkPlan
from agents.sinks.sql import positions_beside
from agents.sinks.sql_dialects import sink_dialect
from agents.sinks.sql_table import obstacles
from clients.sql import Database, is_sqlite
from clients.threads import in_own_thread
from models.config.base import SQLITE_PREFIX
from models.config.sinks import FilesSink, SqlSink
from models.faults import UserError

_PATIENCE_S = 10


class StoreContents(NamedTuple):
    """What is in a sink's table or folder already."""

    has_records: bool = False
    has_positions: bool = False
    obstacles: tuple[str, ...] = ()  # Why the sink could write nothing there, with the way out.


async def inspect_store(plan: SinkPlan) -> StoreContents:
    """Raises UserError if the database or the folder does not say."""
    try:
        async with asyncio.timeout(_PATIENCE_S):
            if isinstance(sink := plan.sink, FilesSink):
                return StoreContents(await in_own_thread(_has_files, store_of(sink), ""))
            assert isinstance(sink, SqlSink)
            return await in_own_thread(_inspect_table, plan, sink)
    except TimeoutError:
        raise UserError(f"it gave no answer within {_PATIENCE_S} s") from None
    except OSError as error:
        raise UserError(str(error)) from None


def _has_files(store: FileStore, folder: str) -> bool:
    files, folders = ([it for it in names if it[0] != "."] for names in store.children(folder))
    return bool(files) or any(_has_files(store, joined(folder, it)) for it in folders)


def _inspect_table(plan: SinkPlan, sink: SqlSink) -> StoreContents:
    file = Path(sink.url.get_secret_value().removeprefix(SQLITE_PREFIX))
    if is_sqlite(sink.url) and not file.exists():
        return StoreContents()
    with Database(sink.url) as database:
        if not database.columns(table := plan.table):
            return StoreContents()
        rows = database.query(f"SELECT 1 FROM {database.quote_table(table)} LIMIT 1")
        positions = database.columns(beside := positions_beside(table)) and database.query(
            f"SELECT 1 FROM {database.quote_table(beside)} WHERE target = {database.mark(1)}",
            [table],
        )
        found = obstacles(sink_dialect(database, table), plan.columns(flat=True), sink.upsert)
        return StoreContents(bool(rows), bool(positions), tuple(found))
