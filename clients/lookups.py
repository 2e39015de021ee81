"""Loads lookups from files, URLs and databases, and notices when they change."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Collection, Mapping
from pathlib import Path

from clients.threads import in_own_thread
from clients.tls import tls_context
from feeds.enrich.lookups import MAX_LOOKUP_BYTES, LookupPlan, LookupTable, LookupUnusable
from models.config import Config
from models.config.enrichment import Lookup, SqlQuery
from models.faults import UserError

logger = logging.getLogger(__name__)

FILE_EVERY_MS = 1000
REMOTE_EVERY_MS = 60_000
RETRY_MS = 5000
TIMEOUT_MS = 30_000
MAX_SQL_ROWS = 1_000_000
_SETTLE_S = 0.3  # A file that has not changed for this long is taken to be whole.


async def load_lookup(name: str, lookup: Lookup) -> LookupTable:
    """Raises LookupUnusable, a UserError."""
    plan = LookupPlan.of(name, lookup)
    if lookup.sql:
        try:
            async with asyncio.timeout(TIMEOUT_MS / 1000):
                return await in_own_thread(_query, plan, lookup.sql)
        except TimeoutError:
            raise LookupUnusable(name, "its database did not answer in time") from None
    if file := lookup.local_file:
        return await in_own_thread(lambda: plan.parse(_read(name, file)))
    return await asyncio.to_thread(plan.parse, await _download(name, lookup))


async def watch_lookups(
    config: Config, names: Collection[str], known: Mapping[str, str] | None = None
) -> AsyncGenerator[tuple[str, LookupTable]]:
    """Each lookup as soon as it loads, unless `known` has that version, and then on each change.

    A failure is logged and gives nothing, so the old data stays in use.
    """
    changes: asyncio.Queue[tuple[str, LookupTable]] = asyncio.Queue(1)
    versions = known or {}
    watchers = [
        asyncio.create_task(_watch(name, config.lookups[name], versions.get(name), changes))
        for name in names
    ]
    try:
        while True:
            yield await changes.get()
    finally:
        for watcher in watchers:
            watcher.cancel()


async def _watch(
    name: str, lookup: Lookup, version: str | None, changes: asyncio.Queue[tuple[str, LookupTable]]
) -> None:
    file = lookup.local_file
    every = lookup.every or (FILE_EVERY_MS if file else REMOTE_EVERY_MS)
    tried: object = None
    problem = ""
    while True:
        if not file or tried != await _signature(file):
            before = await _settled(file) if file else None
            try:
                table = await load_lookup(name, lookup)
            except Exception as error:
                if problem != (problem := str(error)):
                    unforeseen = not isinstance(error, UserError)
                    logger.warning("%s. Any earlier data stays in use", error, exc_info=unforeseen)
            else:
                if file and before != await _signature(file):
                    continue
                if problem or (version and version != table.version):
                    logger.info("loaded the lookup %r: %d rows", name, len(table.rows))
                problem = ""
                if version != (version := table.version):
                    await changes.put((name, table))
            tried = before
        await asyncio.sleep((min(every, RETRY_MS) if problem else every) / 1000)


async def _signature(file: Path) -> tuple[int, ...]:
    try:
        status = await in_own_thread(file.stat)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


async def _settled(file: Path) -> tuple[int, ...]:
    while True:
        before = await _signature(file)
        await asyncio.sleep(_SETTLE_S)
        if before == await _signature(file):
            return before


def _read(name: str, file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_LOOKUP_BYTES + 1)
    except OSError as error:
        raise LookupUnusable(name, f"{file}: {error.strerror}; check the path") from None


async def _download(name: str, lookup: Lookup) -> bytes:
    from yarl import URL

    from clients.web_get import Getter, NoReply

    try:
        url = URL(lookup.url.get_secret_value() if lookup.url else "")
    except ValueError:
        raise LookupUnusable(name, "its `url` is not valid") from None
    try:
        tls = tls_context(lookup.tls) if lookup.tls else None
        reply = await Getter(lookup.headers, tls, TIMEOUT_MS, MAX_LOOKUP_BYTES).follow(url)
    except (NoReply, UserError) as error:
        raise LookupUnusable(name, f"{error}; check its `url`") from None
    if reply.status != 200:
        raise LookupUnusable(name, f"its server answers {reply.status}; check `url` and `headers`")
    return reply.body


def _query(plan: LookupPlan, sql: SqlQuery) -> LookupTable:
    from clients.sql import Database

    try:
        with Database(sql.url) as database:
            if not database.is_sqlite:  # Or each try that we give up would leave a session behind.
                database.execute(f"SET statement_timeout = {TIMEOUT_MS}")
            query = (sql.query or "").strip().rstrip(";")
            rows = f"({query}\n) AS lookup" if query else database.quote_table(sql.table or "")
            records = database.query(f"SELECT * FROM {rows} LIMIT {MAX_SQL_ROWS + 1}")
    except UserError as error:
        raise LookupUnusable(plan.name, str(error)) from None
    if len(records) > MAX_SQL_ROWS:
        raise LookupUnusable(plan.name, f"it has over {MAX_SQL_ROWS:,} rows; narrow its `query`")
    return plan.table(list(records))
