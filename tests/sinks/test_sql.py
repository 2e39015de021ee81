import asyncio

import psycopg
import pytest
from pydantic import SecretStr

from clients.sql import Database, SqlError
from models.times import to_datetime
from tests.sinks.making import SHAPE, T0, alert, reading
from tests.support import eventually, free_port
from tests.support.mysql import MysqlClient

AT = to_datetime(T0)


@pytest.fixture(params=["postgres", "mysql", "sqlite"])
def url(request, tmp_path):
    if request.param != "sqlite":
        return request.getfixturevalue(request.param)
    return f"sqlite:///{tmp_path}/a.db"


@pytest.fixture
def sql(url):
    def run(statement):
        if url.startswith("mysql"):
            with MysqlClient(url) as client:
                return client.rows(statement.replace("text PRIMARY", "varchar(99) PRIMARY"))
        with Database(SecretStr(url), create=True) as database:
            if not statement.startswith("SELECT"):
                return database.execute(statement)
            return [tuple(row.values()) for row in database.query(statement)]

    return run


async def test_events_offered_again_are_skipped_whoever_offers_them(rig, url, sql):
    items = [reading(n) for n in range(6)]
    first, second = rig({"type": "sql", "url": url}), rig({"type": "sql", "url": url})
    await first.send(items[:4])
    await second.send(items)
    await second.send([reading(6)], offset=1)
    await first.send(items)
    assert sql("SELECT n FROM out ORDER BY n") == [(n,) for n in range(7)]


async def test_two_workers_that_write_at_once_store_each_row_once(rig, url, sql):
    async def write_all(worker):
        for offset in range(20):
            await worker.send([reading(offset)], offset=offset)

    await asyncio.gather(*(write_all(rig({"type": "sql", "url": url})) for _ in range(2)))
    assert sql("SELECT n FROM out ORDER BY n") == [(n,) for n in range(20)]


async def test_a_new_log_starts_from_offset_zero(rig, url, sql):
    sink = rig({"type": "sql", "url": url})
    await sink.send([reading(1)], offset=500, log="before")
    await sink.send([reading(2)], offset=0, log="after")
    assert sql("SELECT n FROM out ORDER BY n") == [(1,), (2,)]


async def test_a_worker_paused_inside_its_transaction_does_not_block_the_next(rig, postgres):
    await rig({"type": "sql", "url": postgres}).send([reading(0)])
    with psycopg.connect(postgres, application_name="headwater log1") as paused:
        paused.execute("UPDATE headwater_positions SET record = 1")
        paused.execute("INSERT INTO out (n) VALUES (1)")
        await rig({"type": "sql", "url": postgres}).send([reading(1)], offset=1)
        with pytest.raises(psycopg.OperationalError):
            paused.commit()
    with psycopg.connect(postgres) as connection:
        assert connection.execute("SELECT n FROM out ORDER BY n").fetchall() == [(0,), (1,)]


async def test_an_upsert_keeps_the_newest_reading(rig, url, sql):
    sink = rig({"type": "sql", "url": url, "upsert": "id"})
    await sink.send(
        [reading(1, time=T0 + 5), reading(2, time=T0), reading(3, "b"), reading(4, "b")]
    )
    await sink.send([reading(5, time=T0 + 4), reading(6, "c")], offset=1)
    await sink.send([reading(7, "c", time=T0 + 1)], offset=2)
    assert sql("SELECT id, n FROM out ORDER BY id") == [("a", 1), ("b", 4), ("c", 7)]


async def test_the_index_of_an_earlier_upsert_goes_with_it(rig, url, sql):
    for offset, upsert in enumerate((["id"], ["id", "n"], [], [])):
        sink = rig({"type": "sql", "url": url, "upsert": upsert})
        assert await sink.send([reading(min(offset, 1))], offset=offset) == []
        await sink.sink.close()
    assert sql("SELECT n FROM out ORDER BY n") == [(0,), (1,), (1,), (1,)]


async def test_an_upsert_refuses_a_reading_with_no_value_to_match(rig, url, sql):
    sink = rig({"type": "sql", "url": url, "upsert": ["id"]})
    [dead] = await sink.send([reading(1, id=None), reading(2)])
    assert "id has no value" in dead.reason
    assert sql("SELECT n FROM out") == [(2,)]


async def test_a_table_of_the_users_gains_columns_and_keeps_its_own_rules(rig, url, sql):
    sql("CREATE TABLE out (driverId text PRIMARY KEY, n integer CHECK (n < 10), note text)")
    sql("INSERT INTO out VALUES ('a', 0, 'kept')")
    shapes = {"fridge": {"driverId": "str", "n": "int", "sky": {"foggy": "bool", "km": "float"}}}
    sink = rig({"type": "sql", "url": url, "upsert": "driverId"}, shapes=shapes)
    items = [reading(1, driverId="a", sky={"foggy": True, "km": 2.5}), reading(11, driverId="b")]
    assert len(await sink.send(items)) == 1
    assert sql("SELECT driverId, n, note, sky_foggy, sky_km FROM out") == [
        ("a", 1, "kept", True, 2.5)
    ]


async def test_a_table_that_cannot_be_upserted_blocks_and_says_why(rig, url, sql):
    sql("CREATE TABLE out (id text)")
    sql("INSERT INTO out VALUES ('a'), ('a')")
    sink = rig({"type": "sql", "url": url, "upsert": "id"})
    sending = asyncio.create_task(sink.send([reading(1)]))
    assert "already has several rows" in await eventually(lambda: sink.task.problem)
    await asyncio.to_thread(sql, "DELETE FROM out")
    assert await sending == []


@pytest.mark.parametrize("options", [{}, {"upsert": "id"}])
async def test_a_field_edited_from_int_to_float_loses_no_row(rig, url, sql, options):
    sink = {"type": "sql", "url": url} | options
    await rig(sink).send([reading(1)])
    edited = rig(sink, shapes={"fridge": SHAPE | {"n": "float"}})
    assert await edited.send([reading(2, "b"), reading(2.5, "c")], offset=1) == []
    assert sql("SELECT n FROM out ORDER BY n") == [(1,), (2,), (2.5,)]


SAMPLES = {"int": 7, "float": 2.5, "str": "007", "bool": True, "bytes": b"07", "time": AT}


@pytest.mark.parametrize("before", SAMPLES)
async def test_a_field_of_another_type_is_stored_unchanged_or_waits_and_says_why(
    rig, url, sql, before
):
    for after, value in SAMPLES.items():
        if (before, after) == ("time", "str") and url.startswith("postgres"):
            value = "2026-01-01T00:00:00Z"  # Text that is no time would be a dead letter.
        sink = {"type": "sql", "url": url, "table": f"to_{after}"}
        await rig(sink, shapes={"fridge": {"n": before}}).send([reading(SAMPLES[before])])
        edited = rig(sink, shapes={"fridge": {"n": after}})
        sending = asyncio.create_task(edited.send([reading(value)], offset=1))
        await eventually(lambda: sending.done() or edited.task.problem)  # noqa: B023
        if not sending.done():
            assert f"cannot hold a {after} field; alter its type, or rename" in edited.task.problem
            await asyncio.to_thread(sql, f"ALTER TABLE to_{after} RENAME COLUMN n TO old")
        assert await sending == []
        spellings = {"bool": ("t", "1"), "bytes": ("\\x3037",), "str": ("007",)}.get(after, ())
        if after == "time" or value == "2026-01-01T00:00:00Z":
            spellings = (AT, str(AT), "2026-01-01T00:00:00.000Z", AT.replace(tzinfo=None))
        assert sql(f"SELECT n FROM to_{after}")[1][0] in (value, str(value), *spellings)


async def test_a_column_altered_under_a_running_sink_gets_the_right_values(rig, postgres):
    sink = rig({"type": "sql", "url": postgres})
    await sink.send([reading(1)])
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute("ALTER TABLE out ALTER n TYPE double precision")
        await sink.send([reading(2)], offset=1)
        assert connection.execute("SELECT n FROM out ORDER BY n").fetchall() == [(1,), (2,)]


async def test_a_value_that_its_column_refuses_is_one_dead_letter(rig, postgres):
    items = [reading("x"), reading(2**63), reading(1, temp="warm"), reading(True), reading(5)]
    dead = await rig({"type": "sql", "url": postgres}).send(items)
    assert len(dead) == 4
    assert dead[0].reason == 'column n: invalid input syntax for type bigint: "x"'
    with psycopg.connect(postgres) as connection:
        assert connection.execute("SELECT n FROM out").fetchall() == [(5,)]


async def test_keys_that_only_the_column_takes_for_one_do_not_block_an_upsert(rig, postgres):
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute("CREATE TABLE out (id integer PRIMARY KEY)")
        sink = rig({"type": "sql", "url": postgres, "upsert": "id"})
        assert await sink.send([reading(1, "7"), reading(2, "07")]) == []
        assert connection.execute("SELECT id, n FROM out").fetchall() == [(7, 2)]


async def test_a_dropped_table_is_made_again(rig, url, sql):
    sink = rig({"type": "sql", "url": url})
    await sink.send([reading(1)])
    sql("DROP TABLE out")
    await sink.send([reading(2)], offset=1)
    assert sql("SELECT n FROM out") == [(2,)]


async def test_names_are_never_sql(rig, url):
    field, table = 'a"b`c %s ?1 $1); --', 'x"`; DROP TABLE y'
    sink = rig(
        {"type": "sql", "url": url, "table": table, "upsert": field},
        shapes={"fridge": {field: "int", "time": "str"}},
    )
    await sink.send([reading(1, **{field: 7})])
    with Database(SecretStr(url)) as database:
        [row] = database.query(f"SELECT * FROM {database.quote_table(table)}")
    assert list(row) == ["key", "_time", "flags", field, "time"]
    assert row[field] == 7


async def test_postgres_gets_true_types(rig, postgres):
    shape = SHAPE | {"at": "time", "photo": "bytes", "open": "bool", "extra": "any"}
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute("CREATE SCHEMA iot")
        sink = rig({"type": "sql", "url": postgres, "table": "iot.t"}, shapes={"fridge": shape})
        at = to_datetime(T0 + 1)
        await sink.send([reading(1, at=at, photo=b"\0\xff", open=False, extra={"a": [1]})])
        assert connection.execute("SELECT * FROM iot.t").fetchall() == [
            ("a", to_datetime(T0), None, "a", 1, 4.5, at, b"\0\xff", False, {"a": [1]})
        ]


async def test_an_incident_upserted_by_id_ends_resolved(rig, url, sql):
    sink = rig({"type": "sql", "url": url, "from": "alerts", "upsert": "id"})
    await sink.send([alert()])
    await sink.send([alert("resolved", time=T0 + 1)], offset=1)
    assert sql("SELECT id, key, state FROM out") == [("a1", "a", "resolved")]


@pytest.mark.parametrize("password", ["s3cretword", "s3cret%zzword", "s3cret@word", "s3cret/word"])
def test_no_error_shows_the_password(password):
    with pytest.raises(SqlError) as raised:
        Database(SecretStr(f"postgresql://me:{password}@127.0.0.1:{free_port()}/db"))
    assert "s3cret" not in str(raised.value)


def test_reading_a_missing_sqlite_file_does_not_make_one(tmp_path):
    with pytest.raises(SqlError, match="no SQLite database"):
        Database(SecretStr(f"sqlite:///{tmp_path}/typo.db"))
    assert not list(tmp_path.iterdir())
