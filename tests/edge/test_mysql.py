"""A `sql` source on MySQL or MariaDB."""

import json

import pytest

from tests.edge.harness import running
from tests.edge.test_mqtt_session import losses
from tests.edge.test_sql import column, scans, sql
from tests.support import eventually
from tests.support.mysql import MysqlClient


@pytest.fixture
def db(mysql):
    with MysqlClient(mysql) as client:
        yield client


@pytest.mark.parametrize("may_see_transactions", [True, False])
async def test_a_transaction_that_commits_late_loses_no_row(
    tmp_path, mysql, db, monkeypatch, may_see_transactions
):
    db.execute("CREATE TABLE orders (id serial)")
    url = mysql
    if not may_see_transactions:
        db.execute("CREATE USER reader")
        db.execute("GRANT SELECT ON orders TO reader")
        url = mysql.replace("root", "reader")
    with MysqlClient(mysql, autocommit=False) as slow:
        async with running(tmp_path, sql(url, overlap="0")) as source:
            slow.execute("INSERT INTO orders VALUES ()")
            db.execute("INSERT INTO orders VALUES (), ()")
            await scans(monkeypatch, 4)
            slow.commit()
            await source.has(3)
            if may_see_transactions:
                await eventually(lambda: source.line.cursors.get("sql/orders/id/floor") == b"\3")
    assert column(source) == [2, 3, 1]


async def test_values_of_every_kind(tmp_path, mysql, db):
    db.execute("""
        CREATE TABLE orders (
            id bigint unsigned, "Price %" decimal(30, 2), bits bit(10), paid boolean, photo blob,
            moment timestamp(3) NULL, wall datetime(6), never datetime, day date, odd date,
            span time, more json, tags set('a', 'b'), name varchar(9) CHARACTER SET latin1, y year
        )
    """)
    db.execute("""
        INSERT INTO orders VALUES (
            18446744073709551615, 12345678901234567890.10, b'1000000001', true, 'hi',
            '2026-01-01 05:30:00.250', '2026-01-01 05:30:00.000001', '0000-00-00', '2026-01-02',
            '2026-02-00', '-100:00:01', '{"a": [1]}', 'a,b', 'café', 2026
        )
    """)
    async with running(tmp_path, sql(mysql, "ID")) as source:
        (payload,) = await source.has(1)
    assert json.loads(payload, parse_float=str) == {
        "id": 2**64 - 1, "Price %": "12345678901234567890.10", "bits": 513, "paid": 1,
        "photo": "aGk=", "moment": "2026-01-01T00:00:00.250000Z",
        "wall": "2026-01-01T05:30:00.000001", "never": None, "day": "2026-01-02",
        "odd": "2026-02-00", "span": "-100:00:01", "more": {"a": [1]}, "tags": "a,b",
        "name": "café", "y": 2026,
    }  # fmt: skip


async def test_a_float_keeps_all_the_digits_that_it_holds_and_gains_none(tmp_path, mysql, db):
    values = [1234567.0, 51.50735, 0.1, -16777216.0, 3.40282e38, 0.0, None]
    db.execute("CREATE TABLE orders (id serial, Level float)")
    for value in values:
        db.execute(f"INSERT INTO orders (level) VALUES ({json.dumps(value)})")
    async with running(tmp_path, sql(mysql)) as source:
        payloads = await source.has(len(values))
    assert [json.loads(it)["Level"] for it in payloads] == values


@pytest.mark.parametrize(
    ("type_", "values"),
    [
        ("datetime(6)", ["'0000-00-00'", *(f"'2020-01-01 00:00:00.00000{n}'" for n in (1, 2, 3))]),
        ("timestamp(3) NULL", [f"'2020-01-01 00:00:00.00{n}'" for n in range(4)]),
        ("decimal(25, 0)", [10**22 + n for n in range(4)]),
        ("bigint unsigned", [2**63 + n for n in range(4)]),
        ("float", [1.0000051, 1.0000062, 1.0000073, 1.0000084]),
    ],
)
async def test_a_cursor_of_any_type_is_followed_to_its_last_digit(
    tmp_path, mysql, db, monkeypatch, type_, values
):
    db.execute(f"CREATE TABLE orders (id int, at {type_})")
    sent = []
    for ids in ((0, 1, 2), (3,)):
        db.execute(f"INSERT INTO orders VALUES {', '.join(f'({n}, {values[n]})' for n in ids)}")
        async with running(tmp_path, sql(mysql, "at", overlap="0")) as source:
            await scans(monkeypatch)
            assert "sql/orders/at/floor" in source.line.cursors
            assert losses(source) == []
        sent += column(source)
    assert sent == [0, 1, 2, 3]
