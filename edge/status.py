"""An edge's state, read from its spool. It needs no uplink, and the edge may be stopped."""

import sqlite3
from contextlib import closing
from typing import Any

from msgspec.structs import asdict

from edge.problems import still_open
from edge.renames import KNOWN_SOURCE, KNOWN_SOURCES, KnownSource, by_last_name
from edge.sources import own_sources
from edge.spool.database import (
    Unwritable,
    beside,
    explained,
    has_tables,
    read_cursors,
    read_ledger,
    size_on_disk,
)
from edge.spool.ledger import Book, Epoch, LedgerRow, Snapshot, SourceSnapshot, total
from edge.spool.lock import is_locked
from edge.spool.rows import Damaged
from models.config import Config
from models.faults import UserError
from models.problems import BUILT_IN_RULES, Problem
from models.raw import EdgeCounts
from models.times import format_time, now_ms

_STOPPED = "the edge is not running"
_STALE_BEATS, _STALE_MARGIN_MS = 3, 10_000


def read_status(config: Config) -> dict[str, Any]:
    """One JSON object. The ledger is exact; problems and rates are those of the last heartbeat."""
    path = config.edge.spool.path
    try:
        with explained():
            running = is_locked(path)
            records, known = _read(config, running)
    except Damaged:
        raise UserError(f"the spool {path} is damaged; `headwater edge` repairs it") from None
    except Unwritable as error:
        raise UserError(f"cannot read the spool {path}: {error}; run this as its owner") from None
    book = next((each for each in records if isinstance(each, Book)), Book(config.name))
    snapshot = next((each for each in records if isinstance(each, Snapshot)), None)
    ledger = total([book.closed, *(each.counts for each in records if isinstance(each, Epoch))])
    ledger = by_last_name(ledger, known)
    present = _present(config, snapshot, running)
    sources = {
        name: _source(present.sources.get(name), ledger.get(name, EdgeCounts()))
        for name in dict.fromkeys([*present.sources, *ledger])
    }
    alerts = [*present.problems, *still_open(snapshot.events if snapshot else [], now_ms())]
    problems = [present.uplink_problem, present.spool_problem, *alerts]
    return {
        "type": "edge",
        "edge": config.edge.name,
        "running": running,
        "config": snapshot.config if snapshot else None,
        "healthy": not any([*problems, *(each.problem for each in present.sources.values())]),
        "time": format_time(snapshot.time) if snapshot else None,
        "problems": [f"{problem.rule}: {problem.message}" for problem in alerts],
        "alerts": list(map(_alert, alerts)),
        "uplink": {"connected": not present.uplink_problem, "problem": present.uplink_problem},
        "spool": {
            "path": str(path),
            "bytes": size_on_disk(path),
            "max_bytes": config.edge.spool.max_size,
            "messages": sum(counts.spooled for counts in ledger.values()),
            "relayed": book.parcels,
            "repairs": book.repairs,
            "problem": present.spool_problem,
        },
        "sources": sources,
        "sinks": {name: asdict(sink) for name, sink in present.sinks.items()},
    }


def _read(config: Config, running: bool) -> tuple[list[LedgerRow], list[KnownSource]]:
    path = config.edge.spool.path.absolute()
    if not path.exists():
        return [], []
    # With no log to read, `immutable` spares us making one, which we may have no right to do.
    mode = "mode=ro" if running or beside(path, "-wal").exists() else "immutable=1"
    with closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as connection:
        if not has_tables(connection, path):
            return [], []
        known = map(KNOWN_SOURCE.decode, read_cursors(connection, KNOWN_SOURCES))
        return read_ledger(connection), list(known)


def _present(config: Config, snapshot: Snapshot | None, running: bool) -> Snapshot:
    """The last snapshot, unless it cannot be how things are now."""
    stale_ms = _STALE_BEATS * config.edge.heartbeat + _STALE_MARGIN_MS
    if not running:
        why = _STOPPED
    elif not snapshot:
        why = "the edge is starting"
    elif now_ms() - snapshot.time > stale_ms:
        why = "the edge has stopped reporting; check its log and its disk"
    else:
        return snapshot
    return Snapshot(0, why, None, dict.fromkeys(own_sources(config), SourceSnapshot(why, 0, 0)))


def _alert(problem: Problem) -> dict[str, Any]:
    return {
        "rule": problem.rule,
        "key": problem.key,
        "severity": BUILT_IN_RULES[problem.rule].severity,
        "since": format_time(problem.since),
        "message": problem.message,
        "count": problem.count,
    }


def _source(snapshot: SourceSnapshot | None, counts: EdgeCounts) -> dict[str, Any]:
    snapshot = snapshot or SourceSnapshot("it is no longer in this edge's config", 0, 0)
    return {
        "listening": not snapshot.problem,
        "problem": snapshot.problem,
        "rate": round(snapshot.rate, 2),
        "refused": snapshot.refused,
        "received": counts.received,
        "filtered": counts.filtered,
        "spooled": counts.spooled,
        "evicted": counts.evicted,
        "delivered": counts.delivered,
    }
