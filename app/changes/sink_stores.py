"""Looks into the table or folder that a sink would write to, and changes nothing there."""

import asyncio
from pathlib import Path
from typing import NamedTuple

from agents.sinks.plan import SinkPlan
from agents.sinks.sql import positions_beside
from agents.sinks.sql_dialects import sink_dialect
from agents.sinks.sql_table import obstacles
from clients.sql import Database, SqlError, is_sqlite
from clients.threads import in_own_thread
from models.config.base import SQLITE_PREFIX
from models.config.sinks import FilesSink, SqlSink

_PATIENCE_S = 10


class Holding(NamedTuple):
    """What is in a sink's table or folder already."""

    has_records: bool = False
    has_positions: bool = False
    obstacles: tuple[str, ...] = ()  # Why the sink could write nothing there, with the way out.


async def inspect_store(plan: SinkPlan) -> Holding:
    """Raises SqlError if the database does not say."""
    if isinstance(sink := plan.sink, FilesSink):
        return Holding(await in_own_thread(_has_files, sink.path))
    assert isinstance(sink, SqlSink)
    try:
        async with asyncio.timeout(_PATIENCE_S):
            return await in_own_thread(_inspect_table, plan, sink)
    except TimeoutError:
        raise SqlError(f"the database gave no answer within {_PATIENCE_S} s") from None


def _has_files(folder: Path) -> bool:
    found = (it for it in folder.rglob("*") if not str(it.relative_to(folder)).startswith("."))
    return any(each.is_file() for each in found)


def _inspect_table(plan: SinkPlan, sink: SqlSink) -> Holding:
    file = Path(sink.url.get_secret_value().removeprefix(SQLITE_PREFIX))
    if is_sqlite(sink.url) and not file.exists():
        return Holding()
    with Database(sink.url) as database:
        if not database.columns(table := plan.table):
            return Holding()
        rows = database.query(f"SELECT 1 FROM {database.quote_table(table)} LIMIT 1")
        positions = database.columns(beside := positions_beside(table)) and database.query(
            f"SELECT 1 FROM {database.quote_table(beside)} WHERE target = {database.mark(1)}",
            [table],
        )
        found = obstacles(sink_dialect(database, table), plan.columns(flat=True), sink.upsert)
        return Holding(bool(rows), bool(positions), tuple(found))
