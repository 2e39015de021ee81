import asyncio
from contextlib import aclosing, nullcontext
from datetime import UTC, datetime

import pytest
from aiohttp import web

from clients import lookups
from clients.lookups import check_not_emptied, load_lookup, watch_lookups
from clients.sql import Database
from feeds.enrich.lookups import LookupTable
from models.config.enrichment import Lookup
from models.faults import UserError
from models.problems import Reporter
from tests.support import eventually, free_port
from tests.support.mysql import MysqlClient
from tests.support.routing import parse_config
from tests.support.serving import serving


def config_of(origin, folder):
    lookup = f"{{{origin}, key: id, fields: {{max: float}}, every: 20ms}}"
    return parse_config(f"lookups: {{limits: {lookup}}}", folder)


async def next_rows(changes):
    return (await anext(changes))[1].rows


async def test_a_file_is_reloaded_and_a_bad_one_gives_nothing(tmp_path, caplog):
    file = tmp_path / "limits.csv"
    config = config_of("file: limits.csv", tmp_path)
    async with aclosing(watch_lookups(config, ["limits"])) as changes:
        waiting = asyncio.create_task(next_rows(changes))
        await eventually(lambda: "No such file" in caplog.text)
        file.write_text("id,max\na,4\n")
        assert await waiting == {"a": {"max": 4}}

        waiting = asyncio.create_task(next_rows(changes))
        file.write_text("id,max\na,five\n")
        await eventually(lambda: "'five'" in caplog.text)
        assert not waiting.done()
        (tmp_path / "new").write_text("id,max\na,5\n")
        (tmp_path / "new").replace(file)
        assert await waiting == {"a": {"max": 5}}


async def test_a_url_is_polled_and_only_a_change_is_given(tmp_path, caplog):
    answers = [(200, "id,max\na,4"), (200, "id,max\na,4.0"), (500, ""), (200, '{"a": {"max": 5}}')]

    async def answer(request):
        assert request.headers["X-Key"] == "k"
        status, text = answers.pop(0) if len(answers) > 1 else answers[0]
        return web.Response(status=status, text=text)

    async with serving(web.get("/limits", answer)) as url:
        config = config_of(f'url: "{url}/limits?token=s3cret", headers: {{X-Key: k}}', tmp_path)
        async with aclosing(watch_lookups(config, ["limits"])) as changes:
            assert [(await next_rows(changes))["a"]["max"] for _ in range(2)] == [4, 5]
    assert "answers 500" in caplog.text and "s3cret" not in caplog.text


async def test_an_unreachable_url_is_not_quoted(tmp_path):
    config = config_of(f'url: "http://me:s3cret@127.0.0.1:{free_port()}/?t=s3cret"', tmp_path)
    with pytest.raises(UserError, match="cannot connect") as raised:
        await load_lookup("limits", config.lookups["limits"])
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize("database", ["sqlite", "postgres", "mysql"])
async def test_sql(database, tmp_path, request):
    url = "sqlite:///l.db" if database == "sqlite" else request.getfixturevalue(database)

    def lookup(rows):
        return config_of(f'sql: {{url: "{url}", {rows}}}', tmp_path).lookups["limits"]

    with Database(lookup("table: limits").sql.url, create=True) as db:
        db.execute("CREATE TABLE limits (id integer, max numeric(3, 1))")
        db.execute("INSERT INTO limits VALUES (1, 4.5), (2, NULL)")
    whole = await load_lookup("limits", lookup("table: limits"))
    assert whole.rows == {"1": {"max": 4.5}, "2": {"max": None}}
    query = 'query: "SELECT id, max * 2 AS max FROM limits WHERE id % 2 = 1;"'
    assert (await load_lookup("limits", lookup(query))).rows == {"1": {"max": 9}}
    with pytest.raises(UserError, match=r"lookup 'limits'.*nothing"):
        await load_lookup("limits", lookup("table: nothing"))


async def test_a_query_that_is_given_up_leaves_no_session_behind(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(lookups, "TIMEOUT_MS", 1000)
    rows = f'sql: {{url: "{postgres}", query: "SELECT 1 AS id, 1 AS max FROM pg_sleep(3600)"}}'
    lookup = config_of(rows, tmp_path).lookups["limits"]
    with pytest.raises(UserError, match="time"):
        await load_lookup("limits", lookup)
    others = "SELECT pid FROM pg_stat_activity WHERE query LIKE $1 AND pid <> pg_backend_pid()"
    with Database(lookup.sql.url) as database:
        await eventually(lambda: not database.query(others, ["%pg_sleep(3600)%"]))


async def test_mysqls_types_and_a_query_that_is_given_up(mysql, tmp_path, monkeypatch):
    def lookup(rows, **fields):
        given = {"sql": {"url": mysql} | rows, "key": "id", "fields": fields}
        return Lookup.model_validate(given, context={"folder": tmp_path})

    with MysqlClient(mysql) as db:
        db.execute(
            "CREATE TABLE t (id text, a bit, b boolean, c timestamp NULL, d datetime, e date)"
        )
        db.execute(
            "INSERT INTO t VALUES ('x', 1, 0, '2026-01-01 05:30', '2026-01-01', '0000-00-00')"
        )
        db.execute("INSERT INTO t (id) VALUES ('X')")
        fields = {"a": "bool", "b": "bool", "c": "time", "d": "time", "e": "time"}
        table = await load_lookup("t", lookup({"table": "t"}, **fields))
        new_year = datetime(2026, 1, 1, tzinfo=UTC)
        assert table.rows == {
            "x": {"a": True, "b": False, "c": new_year, "d": new_year, "e": None},
            "X": dict.fromkeys(fields),
        }
        monkeypatch.setattr(lookups, "TIMEOUT_MS", 500)
        with pytest.raises(UserError, match="time"):
            await load_lookup("t", lookup({"query": "SELECT id, sleep(3600) a FROM t"}, a="int"))
        others = "SELECT id FROM information_schema.processlist WHERE info LIKE 'SELECT *%sleep(%'"
        await eventually(lambda: not db.rows(others))


@pytest.mark.parametrize(
    ("origin", "had", "refused"),
    [
        ("file: l.csv", {"a": {}}, True),
        ("file: l.csv", {}, False),
        ("file: l.csv, may_be_empty: true", {"a": {}}, False),
        ("sql: {url: 'sqlite:///l.db', table: t}", {"a": {}}, False),
        ("sql: {url: 'sqlite:///l.db', table: t}, may_be_empty: false", {"a": {}}, True),
    ],
)
def test_which_lookups_may_lose_all_their_rows(tmp_path, origin, had, refused):
    lookup = config_of(origin, tmp_path).lookups["limits"]
    with pytest.raises(UserError, match="now has none") if refused else nullcontext():
        check_not_emptied("limits", lookup, LookupTable({}), LookupTable(had))


@pytest.mark.parametrize("is_file", [True, False])
async def test_a_broken_file_is_told_at_once_and_an_outage_must_last(
    tmp_path, monkeypatch, is_file
):
    monkeypatch.setattr(lookups, "BROKEN_FILE_MS", 0)
    origin = "file: absent.csv" if is_file else f"url: 'http://127.0.0.1:{free_port()}/'"
    reporter = Reporter()
    changes = watch_lookups(config_of(origin, tmp_path), ["limits"], reporter=reporter)
    waiting = asyncio.create_task(next_rows(changes))
    (problem,) = await eventually(reporter.held)
    waiting.cancel()
    await asyncio.wait([waiting])
    assert (problem.rule, problem.key, problem.at_once) == ("lookup_failing", "limits", is_file)
