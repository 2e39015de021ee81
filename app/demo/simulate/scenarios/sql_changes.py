"""An application keeps changing its table of jobs, and a geocoder knows their towns."""

from collections.abc import Iterator, Mapping

from app.demo.simulate.midwest import TOWNS
from app.demo.simulate.script import Message, Moment, Scenario, Statement, to_json

_DATABASE = "data/sql-changes/dispatch.db"
_BACKLOG = 30
_TABLE = """CREATE TABLE IF NOT EXISTS jobs (
    id INTEGER PRIMARY KEY, kind TEXT, town TEXT, status TEXT, changed_at INTEGER)"""
_SAVE = "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?)"


def messages(now: Moment) -> Iterator[Message]:
    if now.every(3):
        newest = (now.second + _BACKLOG) // 3 + 1
        yield _save(now, newest, "open")
        if (finished := newest - 4) > 0:
            yield _save(now, finished, "failed" if finished % 5 == 0 else "done")


def _save(now: Moment, job: int, status: str) -> Statement:
    kind = "repair" if job % 3 == 0 else "delivery"
    town = list(TOWNS)[job * 7 % len(TOWNS)]
    return Statement(_DATABASE, _SAVE, (job, kind, town, status, now.epoch))


def geocode(now: Moment, query: Mapping[str, str]) -> bytes:
    if not (found := TOWNS.get(query.get("q", ""))):
        return b"{}"
    return to_json(lat=found[0], lon=found[1]).encode()


SCENARIO = Scenario(
    messages, setup=[Statement(_DATABASE, _TABLE)], backlog=_BACKLOG, pages={"/geocode": geocode}
)
