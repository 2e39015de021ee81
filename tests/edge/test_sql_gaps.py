"""Tables whose rows do not simply arrive in the order of their cursor."""

import shutil
import sqlite3
import time
from contextlib import closing

import psycopg
import pytest

from edge.sources import sql_window
from tests.edge.harness import running
from tests.edge.test_mqtt_session import losses
from tests.edge.test_sql import column, database, scans, sql
from tests.support import eventually
from tests.support.servers import Postgres

__all__ = ["database"]


@pytest.fixture(scope="module")
def replicated():
    """The URLs of a primary and of its streaming replica."""
    primary, replica = Postgres(), Postgres()
    try:
        primary.start().stop()
        shutil.rmtree(data := replica.folder / "data")
        shutil.copytree(primary.folder / "data", data)
        (data / "standby.signal").touch()
        (data / "postgresql.auto.conf").write_text(f"primary_conninfo = '{primary.url()}'\n")
        for path in (data, *data.rglob("*")):
            shutil.chown(path, replica.folder.stat().st_uid)
        yield primary.start().url(), replica.start().url()
    finally:
        replica.remove()
        primary.remove()


@pytest.mark.parametrize("has_written", [True, False])
async def test_s17_a_slow_transaction_loses_no_row_on_a_replica(
    tmp_path, replicated, monkeypatch, has_written
):
    primary, replica = replicated
    table = f"orders_{int(has_written)}"
    if has_written:  # Then the replica's own knowledge must do, however long it takes.
        monkeypatch.setattr(sql_window, "_REPLICA_OVERLAP_MS", 0, raising=False)
    with (
        psycopg.connect(primary, autocommit=True) as quick,
        psycopg.connect(primary) as early,
        psycopg.connect(primary) as slow,
    ):
        quick.execute(f"CREATE TABLE {table} (id int PRIMARY KEY)")
        early.execute(f"INSERT INTO {table} VALUES (1)")
        slow.execute(f"INSERT INTO {table} VALUES (2)" if has_written else "SELECT 1")
        early.execute(f"INSERT INTO {table} VALUES (3), (4)")
        early.commit()
        async with running(tmp_path, sql(replica, table=table, overlap="0")) as source:
            await source.has(3)
            await scans(monkeypatch, 4)
            slow.execute(f"INSERT INTO {table} VALUES (2) ON CONFLICT DO NOTHING")
            slow.commit()
            quick.execute(f"INSERT INTO {table} VALUES (5)")
            await source.until(b'{"id":5}')
            assert column(source) == [1, 3, 4, 2, 5]
            if has_written:
                floor = f"sql/{table}/id/floor"
                await eventually(lambda: source.line.cursors.get(floor) == b"\xa15")


@pytest.mark.parametrize(
    ("start", "stray"),
    [(int(time.time()) - 60, 2**31), (int(time.time() - 60) * 1000, 2 * 10**12), (1, 99_999_999)],
    ids=["seconds", "milliseconds", "id"],
)
async def test_s17_a_number_far_ahead_hides_no_row(tmp_path, database, monkeypatch, start, stray):
    url, db = database
    db.execute("CREATE TABLE orders (id int, at bigint)")
    db.execute(f"INSERT INTO orders VALUES (1, {start}), (2, {stray}), (3, {stray + 1})")
    async with running(tmp_path, sql(url, "at", overlap="0")) as source:
        await scans(monkeypatch)
        db.execute(f"INSERT INTO orders VALUES (4, {start + 1})")
        await scans(monkeypatch)
    assert column(source) == [1, 2, 3, 4]


def add(db, *names):
    db.execute("INSERT INTO orders (name) VALUES " + ", ".join(f"('{name}')" for name in names))


@pytest.mark.parametrize("refill", ["x", "xyz", "vwxyz"])
async def test_s17_a_table_that_was_emptied_and_reuses_its_ids_is_read_again(
    tmp_path, database, monkeypatch, refill
):
    url, db = database
    is_sqlite = url.startswith("sqlite")
    kind = "integer" if is_sqlite else "serial"
    db.execute(f"CREATE TABLE orders (id {kind} PRIMARY KEY, name text)")
    add(db, *"abc")
    async with running(tmp_path, sql(url, overlap="0")) as first:
        await scans(monkeypatch)
    restart = " RESTART IDENTITY" * url.startswith("postgres")
    db.execute("DELETE FROM orders" if is_sqlite else f"TRUNCATE orders{restart}")
    add(db, *refill)
    async with running(tmp_path, sql(url, overlap="0")) as second:
        await scans(monkeypatch)
    assert column(first, "name") + column(second, "name") == [*"abc", *refill]


async def test_edits_and_deletions_repeat_nothing_and_hide_nothing(tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "shop.db", timeout=60, isolation_level=None)) as db:
        db.execute("CREATE TABLE orders (id integer PRIMARY KEY, name text)")
        add(db, *"abcde")
        async with running(tmp_path, sql("sqlite:///shop.db", overlap="0")) as source:
            for statement in (
                "UPDATE orders SET name = 'first' WHERE id = 1",
                "UPDATE orders SET name = 'last' WHERE id = 5",
                "ALTER TABLE orders ADD COLUMN more int",
                "DELETE FROM orders WHERE id NOT IN (2, 3)",
                "INSERT INTO orders (name) VALUES ('f')",
                "DELETE FROM orders",
                "INSERT INTO orders (name) VALUES ('g')",
            ):
                await scans(monkeypatch)
                db.execute(statement)
            await scans(monkeypatch)
            assert losses(source) == []
    assert column(source, "name") == [*"abcdefg"]


async def test_rows_that_come_behind_the_overlap_are_counted_as_lost_once(
    tmp_path, database, monkeypatch
):
    monkeypatch.setattr(sql_window, "COUNTED_ROWS", 2, raising=False)
    url, db = database
    db.execute("CREATE TABLE orders (id int PRIMARY KEY)")
    async with running(tmp_path, sql(url, overlap="0")) as source:
        for ids in ("(10), (20), (30)", "(40)", "(25), (35)", "(50), (60)", "(70), (80)"):
            db.execute(f"INSERT INTO orders VALUES {ids}")
            await scans(monkeypatch, 4)
        assert [(lost.count, lost.unit) for lost in losses(source)] == [(2, "row")]
