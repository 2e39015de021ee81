import json
import sqlite3
from contextlib import closing

import psycopg
import pytest

from edge.sources import sql_window
from tests.edge.harness import running
from tests.support import eventually
from tests.support.mysql import MysqlClient


@pytest.fixture(params=["sqlite", "postgres", "mysql"])
def database(request, tmp_path):
    """Its URL, and a connection."""
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path}/shop.db"
        connection = sqlite3.connect(tmp_path / "shop.db", timeout=60, isolation_level=None)
    elif request.param == "mysql":
        connection = MysqlClient(url := request.getfixturevalue("mysql"))
    else:
        url = request.getfixturevalue("postgres")
        connection = psycopg.connect(url, autocommit=True)
    with closing(connection):
        yield url, connection


def sql(url, cursor="id", **more):
    return {"type": "sql", "url": url, "table": "orders", "cursor": cursor, "every": "10ms", **more}


def column(source, name="id"):
    return [json.loads(payload)[name] for payload in source.payloads]


async def scans(monkeypatch, count=3):
    """Until so many more scans have ended."""
    ended, end = [], sql_window.CursorWindow.end
    with monkeypatch.context() as patch:
        patch.setattr(sql_window.CursorWindow, "end", lambda *it: ended.append(1) or end(*it))
        await eventually(lambda: len(ended) >= count)


async def test_rows_that_share_a_cursor_value_are_each_sent_once(tmp_path, database, monkeypatch):
    url, db = database
    db.execute("CREATE TABLE orders (id int, day text)")
    db.execute("INSERT INTO orders VALUES (1, '2020-01-01'), (2, '2020-01-02')")
    async with running(tmp_path, sql(url, "day", overlap="0")) as source:
        await scans(monkeypatch)
        db.execute("INSERT INTO orders VALUES (3, '2020-01-02'), (3, '2020-01-02')")
        await source.has(4)
    assert column(source) == [1, 2, 3, 3]
    db.execute("INSERT INTO orders VALUES (4, '2020-01-02')")
    db.execute("UPDATE orders SET day = '2020-01-03' WHERE id = 1")
    async with running(tmp_path, sql(url, "day", overlap="0")) as source:
        await scans(monkeypatch)
    assert column(source) == [4, 1]


async def test_a_big_table_is_read_in_bounded_scans(tmp_path, database, monkeypatch):
    monkeypatch.setattr(sql_window, "SCAN_ROWS", 50)
    monkeypatch.setattr(sql_window, "OVERLAP_ROWS", 50)
    url, db = database
    db.execute("CREATE TABLE orders (id int, batch int)")
    rows = ", ".join(f"({n}, {0 if n < 300 else n // 7})" for n in range(1000))
    db.execute(f"INSERT INTO orders VALUES {rows}")
    async with running(tmp_path, sql(url, "batch")) as source:
        await source.has(1000)
        await scans(monkeypatch)
        assert sum(map(len, source.line.cursors.values())) < 100 * 9
    assert sorted(column(source)) == list(range(1000))


async def test_a_row_written_out_of_order_is_found_and_an_edit_is_no_new_row(tmp_path, database):
    url, db = database
    db.execute("CREATE TABLE orders (id int PRIMARY KEY, state text)")
    db.execute("INSERT INTO orders VALUES (1, 'new'), (5, 'new')")
    async with running(tmp_path, sql(url)) as source:
        await source.has(2)
        db.execute("UPDATE orders SET state = 'paid'")
        db.execute("INSERT INTO orders VALUES (3, 'new')")
        await source.has(3)
    assert column(source) == [1, 5, 3]


async def test_a_row_from_the_future_hides_no_other(tmp_path, database, monkeypatch):
    url, db = database
    db.execute(f"CREATE TABLE orders (id int, at {'datetime' if 'mysql:' in url else 'timestamp'})")
    for number, year in enumerate((2020, 2999), 1):
        db.execute(f"INSERT INTO orders VALUES ({number}, '{year}-01-01 10:00')")
    async with running(tmp_path, sql(url, "at", overlap="0")) as source:
        await scans(monkeypatch)
        db.execute("INSERT INTO orders VALUES (3, '2020-01-01 11:00')")
        await source.has(3)
    assert column(source) == [1, 2, 3]


async def test_a_transaction_that_commits_late_loses_no_row(tmp_path, postgres, monkeypatch):
    with psycopg.connect(postgres, autocommit=True) as quick, psycopg.connect(postgres) as slow:
        quick.execute("CREATE TABLE orders (id serial PRIMARY KEY)")
        async with running(tmp_path, sql(postgres, overlap="0")) as first:
            slow.execute("INSERT INTO orders DEFAULT VALUES")
            quick.execute("INSERT INTO orders VALUES (DEFAULT), (DEFAULT)")
            await scans(monkeypatch, 4)
        async with running(tmp_path, sql(postgres, overlap="0")) as second:
            await scans(monkeypatch, 4)
            slow.commit()
            await second.has(1)
    assert (column(first), column(second)) == ([2, 3], [1])


async def test_postgres_values_of_every_kind(tmp_path, postgres):
    with psycopg.connect(postgres, autocommit=True) as db:
        db.execute("""
            CREATE TABLE orders AS SELECT 1 AS id, 12.50::numeric AS "Price %", 'NaN'::real AS t,
                'hi'::bytea AS blob, '2026-01-01 01:00+01'::timestamptz AS at, NULL AS json,
                'infinity'::date AS value, '{"a": [1]}'::jsonb AS more, true AS paid
        """)
    async with running(tmp_path, sql(postgres)) as source:
        (payload,) = await source.has(1)
    assert json.loads(payload) == {
        "id": 1, "Price %": 12.5, "t": "NaN", "blob": "aGk=", "at": "2026-01-01T00:00:00+00:00",
        "json": None, "value": "infinity", "more": {"a": [1]}, "paid": True,
    }  # fmt: skip


async def test_sqlite_text_that_is_not_utf8_stops_nothing(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE orders AS SELECT 1 AS id, CAST(x'636166e9' AS text) AS name")
    async with running(tmp_path, sql("sqlite:///shop.db"), ready=False) as source:
        await eventually(lambda: source.messages or "cannot" in (source.line.problem or ""))
    assert column(source, "name") == ["caf\ufffd"]


async def test_a_missing_table_or_column_is_named_until_it_is_there(tmp_path, database):
    url, db = database
    db.execute("CREATE TABLE other (id int)")
    async with running(tmp_path, sql(url, "serial"), ready=False) as source:
        await source.reports("cannot read orders")
        db.execute("CREATE TABLE orders AS SELECT 1 AS id")
        await source.reports("serial")
        db.execute("ALTER TABLE orders ADD COLUMN serial int DEFAULT 1")
        await source.has(1)
        assert source.line.problem is None
