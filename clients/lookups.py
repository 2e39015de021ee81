"""Loads lookups from files, URLs and databases, and notices when they change."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from clients.threads import in_own_thread
from clients.tls import tls_context
from feeds.enrich.lookups import MAX_LOOKUP_BYTES, LookupPlan, LookupTable, LookupUnusable
from models.config import Config
from models.config.enrichment import Lookup, SqlQuery
from models.faults import UserError
from models.problems import LOOKUP_FAILING, Problem, Reporter
from models.times import now_ms

logger = logging.getLogger(__name__)

FILE_EVERY_MS = 1000
REMOTE_EVERY_MS = 60_000
RETRY_MS = 5000
TIMEOUT_MS = 30_000
MAX_SQL_ROWS = 1_000_000
BROKEN_FILE_MS = 3000  # Longer than it takes to save one.
_UNCHANGED_RETRY_MS = 30_000  # It may be the mount that failed, and not the file.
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
        try:
            async with asyncio.timeout(TIMEOUT_MS / 1000):
                content = await in_own_thread(_read, name, file)
        except TimeoutError:
            raise LookupUnusable(name, f"{file} does not answer; check its mount") from None
    else:
        content = await _download(name, lookup)
    return await in_own_thread(plan.parse, content)


def check_not_emptied(
    name: str, lookup: Lookup, table: LookupTable, in_force: LookupTable | None
) -> None:
    """Raises LookupUnusable: with no rows, every rule that needs one would go quiet."""
    if in_force and in_force.rows and not table.rows and not lookup.accepts_no_rows:
        raise LookupUnusable(
            name,
            f"it had {len(in_force.rows):,} rows and now has none; put them back, "
            "or set `may_be_empty: true`",
        )


def lookup_problem(name: str, what: str, remedy: str, cause: str = "") -> Problem:
    return Problem(
        rule=LOOKUP_FAILING,
        key=name,
        cause=cause,
        what=what,
        remedy=remedy,
        labels={"lookup": name},
        count=1,
        unit="instance",  # A worker or an edge.
        values={"lookup": name},
    )


async def watch_lookups(
    config: Config,
    names: Collection[str],
    known: Mapping[str, str] | None = None,
    in_force: Mapping[str, LookupTable] = {},
    reporter: Reporter | None = None,
    now: Callable[[], int] = now_ms,
    scope: str = "lookup",
) -> AsyncGenerator[tuple[str, LookupTable]]:
    """Each lookup as soon as it loads, unless `known` has that version, and then on each change.

    A failure is reported and gives nothing, so the table `in_force` stays so.
    """
    changes: asyncio.Queue[tuple[str, LookupTable]] = asyncio.Queue(1)
    watchers = [
        _Watcher(name, config.lookups[name], in_force, reporter or Reporter(), now, scope)
        for name in names
    ]
    tasks = [asyncio.create_task(it.run((known or {}).get(it.name), changes)) for it in watchers]
    try:
        while True:
            yield await changes.get()
    finally:
        for task in tasks:
            task.cancel()


@dataclass
class _Watcher:
    """Polls one lookup, passes on each new version, and reports when it cannot be loaded."""

    name: str
    lookup: Lookup
    in_force: Mapping[str, LookupTable]
    reporter: Reporter
    now: Callable[[], int]
    scope: str  # Of its reports, as one lookup may be watched twice.
    failure: str = ""
    failing_since: int = 0

    async def run(
        self, version: str | None, changes: asyncio.Queue[tuple[str, LookupTable]]
    ) -> None:
        file = self.lookup.local_file
        every = self.lookup.every or (FILE_EVERY_MS if file else REMOTE_EVERY_MS)
        tried: object = None
        tried_at = 0
        while True:
            is_due = self.failure and self.now() - tried_at >= _UNCHANGED_RETRY_MS
            if not file or is_due or tried != await _signature(file):
                before = await _settled(file) if file else None
                table = await self._load()
                if file and before != await _signature(file):
                    continue
                tried, tried_at = before, self.now()
                if table and version != table.version:
                    if version:
                        logger.info("loaded the lookup %r: %d rows", self.name, len(table.rows))
                    version = table.version
                    await changes.put((self.name, table))
            self._report()
            await asyncio.sleep((min(every, RETRY_MS) if self.failure else every) / 1000)

    async def _load(self) -> LookupTable | None:
        try:
            table = await load_lookup(self.name, self.lookup)
            check_not_emptied(self.name, self.lookup, table, self.in_force.get(self.name))
        except UserError as error:
            self._fail(str(error))
        except Exception as error:
            cause = f"it failed with {type(error).__name__}; see the log"
            self._fail(str(LookupUnusable(self.name, cause)), unforeseen=True)
        else:
            if self.failure:
                logger.info("the lookup %r loads again", self.name)
            self.failure = ""
            return table
        return None

    def _fail(self, failure: str, unforeseen: bool = False) -> None:
        if not self.failure:
            self.failing_since = self.now()
        if failure != self.failure:
            logger.warning("%s. Any earlier data stays in use", failure, exc_info=unforeseen)
        self.failure = failure

    def _report(self) -> None:
        """A server's outage may pass by itself. A file that has stayed broken will not."""
        problem = replace(
            lookup_problem(self.name, self.failure, "until then, any earlier rows stay in force"),
            since=self.failing_since,
            at_once=bool(self.lookup.local_file)
            and self.now() - self.failing_since >= BROKEN_FILE_MS,
        )
        self.reporter.hold(f"{self.scope}/{self.name}", [problem] if self.failure else [])


async def _signature(file: Path) -> tuple[int, ...]:
    try:
        async with asyncio.timeout(TIMEOUT_MS / 1000):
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
            # Or each try that we give up would leave a session behind.
            database.limit_statements(TIMEOUT_MS)
            query = (sql.query or "").strip().rstrip(";")
            rows = f"({query}\n) AS lookup" if query else database.quote_table(sql.table or "")
            records = database.query(f"SELECT * FROM {rows} LIMIT {MAX_SQL_ROWS + 1}")
    except UserError as error:
        raise LookupUnusable(plan.name, str(error)) from None
    if len(records) > MAX_SQL_ROWS:
        raise LookupUnusable(plan.name, f"it has over {MAX_SQL_ROWS:,} rows; narrow its `query`")
    return plan.table(list(records))
