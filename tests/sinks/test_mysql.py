"""What MySQL and MariaDB would get wrong if they were left to their defaults."""

import asyncio
import subprocess
from datetime import datetime

import pytest
from pydantic import SecretStr, ValidationError

from agents.sinks.interface import Rewound
from agents.sinks.sql import NOTHING_STORED
from agents.sinks.sql_dialects import sink_dialect
from app.changes.sink_stores import inspect_store
from clients.sql import Database, SqlError, ValueRefused
from models.config.mysql_url import parse_mysql_url
from models.times import to_datetime
from tests.sinks.making import SHAPE, T0, config_of, reading
from tests.support import eventually, free_port
from tests.support.mysql import LARGEST_PACKET, MysqlClient

LOOKALIKES = ["a", "A", "a ", "á", "🚚", "🚛", "", " ", "x" * 5000 + "1", "x" * 5000 + "2", "a\0"]


@pytest.fixture
def db(mysql):
    with MysqlClient(mysql) as client:
        yield client


@pytest.fixture
def sink(rig, mysql):
    return lambda shape=SHAPE, **more: rig(
        {"type": "sql", "url": mysql} | more, shapes={"fridge": shape}
    )


@pytest.mark.parametrize("upsert", [["key"], ["id", "key", "temp"]])
@pytest.mark.parametrize("table", [None, "(key text, id text) CHARACTER SET utf8mb4"])
async def test_keys_that_only_look_alike_keep_a_row_each(sink, db, upsert, table):
    if table:
        db.execute(f"CREATE TABLE out {table}")
    out = sink(upsert=upsert)
    for offset in range(2):
        assert await out.send([reading(offset, key) for key in LOOKALIKES], offset=offset) == []
    assert (await inspect_store(out.plan)).obstacles == ()
    assert sorted(db.rows("SELECT key, n FROM out")) == sorted((key, 1) for key in LOOKALIKES)


async def test_an_index_of_the_users_never_merges_two_devices(sink, db):
    db.execute("CREATE TABLE out (id varchar(20) PRIMARY KEY, n int UNIQUE)")
    out = sink(upsert="id")
    dead = await out.send([reading(1), reading(2, "A"), reading(1, "b"), reading(3, "c")])
    assert ["takes this row for one with another `id`" in it.reason for it in dead] == [True] * 2
    assert db.rows("SELECT id, n FROM out ORDER BY n") == [("a", 1), ("c", 3)]


async def test_values_keep_their_types_and_times_are_in_utc(sink, db):
    shape = SHAPE | {"at": "time", "photo": "bytes", "open": "bool", "extra": "any"}
    at = to_datetime(T0).replace(year=2100, microsecond=123_456)
    data = {"at": at, "photo": b"\0\xff'", "open": False, "extra": {"a": ["\\"]}, "temp": 0.1 + 0.2}
    await sink(shape).send([reading(-(2**63), time=T0 + 7, **data)])
    assert db.rows("SELECT * FROM out") == [
        (
            *("a", datetime(2026, 1, 1, 0, 0, 0, 7000), None, "a", -(2**63), 0.1 + 0.2),
            *(at.replace(tzinfo=None), b"\0\xff'", 0, '{"a":["\\\\"]}'),
        )
    ]


async def test_a_timestamp_column_of_the_users_gets_the_true_moment(sink, db):
    db.execute("CREATE TABLE out (time timestamp(3) NULL, n int AUTO_INCREMENT PRIMARY KEY)")
    await sink().send([reading(0, time=T0 + 5)])
    assert db.rows("SELECT unix_timestamp(time) * 1000, n FROM out") == [(T0 + 5, 0)]


async def test_a_value_is_refused_where_the_server_would_cut_or_round_it(sink, db):
    db.execute("CREATE TABLE out (id varchar(3) CHARACTER SET latin1, n tinyint unsigned)")
    bad = [reading(1, id="long"), reading(2, id="🚚"), reading(-1), reading(2.5), reading("2.5")]
    bad += [reading(3, temp=float("inf")), reading(4, temp="warm")]
    assert len(await sink().send([*bad, reading(200)])) == len(bad)
    assert db.rows("SELECT id, n FROM out") == [("a", 200)]


async def test_a_batch_may_be_larger_than_a_packet_and_a_row_that_is_says_so(sink, db):
    items = [reading(n, id="🚚" * (LARGEST_PACKET // 20)) for n in range(12)]
    items[3] = reading(3, id="x" * LARGEST_PACKET)
    [dead] = await sink().send(items)
    assert "max_allowed_packet" in dead.reason
    assert db.rows("SELECT count(*), min(char_length(id)) FROM out") == [(11, LARGEST_PACKET // 20)]


@pytest.mark.parametrize("table", ["out", "headwater_positions"])
async def test_a_table_without_transactions_is_named_and_gets_no_row(sink, db, table):
    db.execute("CREATE TABLE out (n int)")
    db.execute(
        "CREATE TABLE headwater_positions (target varchar(50), log varchar(50), topic varchar(50),"
        " version int, record bigint, item bigint, PRIMARY KEY (target, log, topic))"
    )
    db.execute(f"ALTER TABLE {table} ENGINE = MyISAM")
    out = sink()
    [obstacle] = (await inspect_store(out.plan)).obstacles
    sending = asyncio.create_task(out.send([reading(1)]))
    assert obstacle in await eventually(lambda: out.task.problem)
    assert db.rows("SELECT n FROM out") == []
    db.execute(obstacle.partition("run: ")[2].replace("`", ""))
    assert await sending == []


async def test_a_widened_column_keeps_its_default_and_comment(sink, db):
    db.execute("CREATE TABLE out (temp int unsigned NOT NULL DEFAULT 7 COMMENT 'in °C')")
    await sink().send([reading(1, temp=-2.5)])
    db.execute("INSERT INTO out (n) VALUES (2)")
    assert db.rows("SELECT temp FROM out ORDER BY n") == [(-2.5,), (7,)]
    assert db.rows("SHOW FULL COLUMNS FROM out LIKE 'temp'")[0][3::5] == ("NO", "in °C")


async def test_reserved_long_and_odd_names_find_their_columns_again(sink, db):
    names = ["order", "é" * 64, "x" * 70 + "a", "x" * 70 + "b", "ends ", "🌡", "💧"]
    data = {name: n for n, name in enumerate(names)}
    for offset in range(2):
        out = sink(dict.fromkeys(names, "int"), table="select")
        assert await out.send([reading(1, **data)], offset=offset) == []
    assert [row[3:] for row in db.rows("SELECT * FROM `select`")] == [tuple(data.values())] * 2


async def test_a_paused_worker_does_not_block_the_next(sink, db, mysql):
    await sink().send([reading(0)])
    with Database(SecretStr(mysql)) as paused, pytest.raises(SqlError):  # noqa: SIM117
        with sink_dialect(paused, "out").writing("log1"):
            paused.execute("UPDATE headwater_positions SET record = 1 WHERE log = 'log1'")
            paused.execute("INSERT INTO `out` (n) VALUES (1)")
            out = sink()
            await out.send([reading(1)], offset=1)
    assert db.rows("SELECT n FROM out ORDER BY n") == [(0,), (1,)]


async def test_workers_wait_for_a_replacement_and_say_why(sink, mysql):
    await (out := sink()).send([reading(0)])
    with Database(SecretStr(mysql)) as command, command.transaction():
        sink_dialect(command, "out").take()
        sending = asyncio.create_task(out.send([reading(1)], offset=1))
        assert "`replay --replace` is at work" in await eventually(lambda: out.task.problem)
    assert await sending == []


async def test_workers_that_upsert_side_by_side_meet_no_deadlock(sink, db):
    async def upsert(worker):
        out = sink(upsert="id")
        for offset in range(5):
            items = [reading(offset, f"{n * 7 % 300}-{worker}", T0 + offset) for n in range(300)]
            await out.sink.write(out.events(items, offset=offset, log=f"log{worker}"))

    await asyncio.gather(*map(upsert, range(3)))
    assert db.rows("SELECT n, count(*) FROM out GROUP BY n") == [(4, 900)]


async def test_a_restored_dump_is_noticed_and_keeps_its_upsert(sink, db, mysql_server, mysql):
    await (out := sink(upsert="id")).send([reading(0)])
    at = ["--no-defaults", "-uroot", "-h127.0.0.1", f"-P{mysql_server.port}"]
    at.append(parse_mysql_url(mysql).database)
    dump = subprocess.check_output([mysql_server.tool("mysqldump"), *at, "--single-transaction"])
    await out.send([reading(1), reading(1, "A")], offset=1)
    subprocess.run([mysql_server.tool("mysql"), *at], input=dump, check=True)
    with pytest.raises(Rewound):
        await out.send([reading(2)], offset=2)
    await sink(upsert="id").send([reading(1), reading(1, "A")], offset=1)
    assert sorted(db.rows("SELECT id, n FROM out")) == [("A", 1), ("a", 1)]
    db.execute("DELETE FROM headwater_positions")
    assert await out.sink.position("log1", out.topics.readings.name) == NOTHING_STORED


async def test_the_manuals_privileges_do_and_a_refused_replacement_changes_nothing(rig, db, mysql):
    database = parse_mysql_url(mysql).database
    db.execute("CREATE USER sink")
    rights = "SELECT, INSERT, UPDATE, CREATE, ALTER, INDEX"
    db.execute(f"GRANT {rights}, DELETE, CREATE TEMPORARY TABLES ON * TO sink")
    url, table = mysql.replace("root", "sink"), f"{database}.t"
    for offset, upsert in enumerate((["id", "n"], ["id"])):
        out = rig({"type": "sql", "url": url, "table": table, "upsert": upsert})
        await out.sink.write(out.events([reading(1, "a"), reading(1, "A")], offset=offset))
    with Database(SecretStr(url)) as command:
        dialect = sink_dialect(command, table)
        with pytest.raises(ValueRefused), command.transaction():
            dialect.create_marks({"`key`": "longtext", "`time`": "datetime(6)"})
            dialect.add_marks([("a", *dialect.times([T0]))])
            assert dialect.remove_marked("`key`", "`time`", [], []) == 1
            command.execute("INSERT INTO t (n) VALUES ('text')")
    assert db.rows("SELECT count(*) FROM t") == [(2,)]


async def test_a_session_outlasts_the_servers_wait_timeout(sink, db):
    await (out := sink()).send([reading(0)])
    session = "SELECT max(time) FROM information_schema.processlist WHERE db = database()"
    await eventually(lambda: db.rows(session)[0][0] >= 2)
    await out.sink.write(out.events([reading(1)], offset=1))
    assert db.rows("SELECT count(*) FROM out") == [(2,)]


def test_tls_is_used_by_default_and_checked_when_asked(mysql, mysql_server):
    def cipher(options, host="127.0.0.1"):
        url = mysql.replace("ssl-mode=disabled", options).replace("127.0.0.1", host)
        with Database(SecretStr(url)) as database:
            return database.query("SHOW SESSION STATUS LIKE 'Ssl_cipher'")[0]["Value"]

    trusting = f"ssl-ca={mysql_server.tls['cert']}"
    assert cipher("") and cipher("ssl-mode=REQUIRED") and cipher(trusting)
    assert not cipher("ssl-mode=disabled")
    for options, host in (("ssl-mode=verify_ca", "127.0.0.1"), (trusting, "localhost")):
        with pytest.raises(SqlError, match="certificate"):
            cipher(options, host)


def test_a_password_of_any_letters_logs_in_and_a_wrong_one_is_not_shown(db, mysql):
    db.execute("CREATE USER accents IDENTIFIED BY 'pä@/ł'")
    db.execute("GRANT SELECT ON * TO accents")
    Database(SecretStr(mysql.replace("root", "accents:pä%40%2Fł"))).close()
    with pytest.raises(SqlError, match="Access denied") as raised:
        Database(SecretStr(mysql.replace("root", "accents:s3cret")))
    assert "s3cret" not in str(raised.value)


def test_a_server_that_accepts_and_says_nothing_is_given_up(mysql_server, proxy, monkeypatch):
    monkeypatch.setattr("clients.sql.engine.CONNECT_S", 0.2)
    (link := proxy(mysql_server.port)).stall()
    with pytest.raises(SqlError, match="no answer"):
        Database(SecretStr(f"mysql://root@{link.address}/mysql"))


@pytest.mark.parametrize(
    ("rest", "said"),
    [
        ("me:s3cret/word@HOST/db", "percent-encoded"),
        ("me:s3cret@HOST", "write it like"),
        ("me:s3cret@HOST/db?sslmode=require", "takes only the options ssl-mode"),
        ("me:s3cret@HOST/db?ssl-mode=disabled&ssl-ca=a.pem", "would do nothing"),
    ],
)
def test_a_url_that_cannot_work_is_refused_with_the_config(rest, said):
    url = "mariadb://" + rest.replace("HOST", f"127.0.0.1:{free_port()}")
    with pytest.raises(ValidationError) as raised:
        config_of({"type": "sql", "url": url})
    message = raised.value.errors()[0]["msg"]
    assert said in message and "s3cret" not in message
