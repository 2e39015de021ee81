"""What `plan` says of sources, sinks and schemas, after deployments that no worker need run."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from pydantic import SecretStr

from agents.route.registry import register_feeds
from app.changes.edit import Edit
from app.changes.mentions import judge_mentions
from app.changes.rules import judge_rules
from app.changes.schemas import judge_schemas
from app.changes.sinks import judge_sinks
from app.changes.sources import judge_sources
from app.changes.swaps import judge_swaps
from app.project import load_worker_project
from clients.sql import Database
from models.history import Deployment
from models.status import ROUTE_STATUS, EdgeStatus, SourceStatus
from tests.support.apicurio import apicurio  # noqa: F401
from tests.support.topics import create_topic, produce

TABLE = {"type": "sql", "from": "fridge", "url": "sqlite:///a.db", "table": "t"}
FOLDER = {"type": "files", "from": "fridge", "path": "kept"}
HOOK = {"type": "http", "from": "alerts", "url": "http://127.0.0.1:1/a"}


@pytest.fixture
def plan(write_config):
    """Judges the last of these configs. Gives the notes and the refusals, in words."""

    async def judge(*trees, also=()):
        history = []
        for number, tree in enumerate(trees, 1):
            edit = Edit(load_worker_project(write_config(tree)), list(history), number * 1000)
            parts, removed = edit.succession.parts, edit.succession.removed
            history.append(Deployment(edit.now, "", {}, {}, {}, number, 2, [], parts, removed))
        judge.project = edit.project
        for each in (judge_sources, judge_schemas, judge_sinks, judge_mentions, judge_swaps, *also):
            await each(edit)
        return "; ".join(note for it in edit.changes for note in it.notes), edit.refusal or ""

    return judge


def execute(url, *statements):
    with Database(SecretStr(url), create=True) as database:
        for statement in statements:
            if url.startswith("mysql"):
                statement = statement.replace(
                    "(key ", "(`key` "
                ) + " ENGINE = InnoDB" * statement.startswith("CREATE")
            database.execute(statement)


@pytest.fixture(params=["sqlite", "postgres", "mysql"])
def database(request, tmp_path):
    is_sqlite = request.param == "sqlite"
    return f"sqlite:///{tmp_path}/a.db" if is_sqlite else request.getfixturevalue(request.param)


async def test_a_column_that_would_block_a_sink_refuses_the_edit(plan, shop, database):
    execute(
        database,
        "CREATE TABLE t (key text, code INTEGER, temp double precision)".replace(
            "INTEGER", "INTEGER" if "sqlite" in database else "bigint"
        ),
        "INSERT INTO t VALUES ('a', 1, 1), ('a', 2, 2)",
    )
    sink = TABLE | {"url": database}
    running = shop({"out": sink}, code="int")
    assert (await plan(running, shop({"out": sink}, code="float")))[1] == ""
    _, refusal = await plan(running, shop({"out": sink}, code="str"))
    assert "code" in refusal and "cannot hold a str field" in refusal
    _, refusal = await plan(running, shop({"out": sink | {"upsert": "key"}}, code="int"))
    assert "several rows for one value" in refusal
    with Database(SecretStr(database)) as connection:
        assert list(connection.columns("t")) == ["key", "code", "temp"]

    execute(database, "DROP TABLE t", "CREATE TABLE t (key text, code bigint NOT NULL)")
    assert "is NOT NULL, and no field fills it" in (await plan(running, shop({"out": sink})))[1]
    blocked = shop({"out": sink})
    assert await plan(blocked, blocked | {"rules": {}}) == ("", ""), "it is not this edit's doing"
    notes, refusal = await plan(blocked)
    assert "NOT NULL" in notes and not refusal


@pytest.mark.parametrize("section", ["rules", "sinks"])
async def test_swapped_names_are_refused_until_each_says_that_it_is_itself(plan, shop, section):
    running = shop({"one": TABLE, "two": TABLE | {"table": "u"}})
    (a, first), (b, second) = running[section].items()
    _, refusal = await plan(running, running | {section: {a: second, b: first}})
    assert f"write `was: {a}`" in refusal and f"write `was: {b}`" in refusal
    meant = {a: second | {"was": a}, b: first | {"was": b}}
    assert (await plan(running, running | {section: meant}))[1] == ""


async def test_a_threshold_may_move_up_to_where_another_was(plan, shop):
    running = shop({})
    hot = running["rules"]["hot"]
    raised = {"warm": hot, "hot": hot | {"when": "temp > 30"}}
    assert (await plan(running, running | {"rules": raised}))[1] == ""


@pytest.mark.parametrize("new", ["warm", "very_warm"])
async def test_a_condition_on_the_old_name_is_refused_whatever_the_new_one(plan, shop, new):
    def paging(where, rule):
        return shop({"out": HOOK | {"where": where}}, rule=rule)

    running = paging("rule == 'too_warm'", "too_warm")
    assert "write the new name there" in (await plan(running, paging("rule == 'too_warm'", new)))[1]
    assert (await plan(running, paging(f"rule in ['too_warm', '{new}']", new)))[1] == ""


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ({"window": {"tumbling": "1h"}}, "rows that were already sent stay as they are"),
        ({"window": {"tumbling": "1h"}, "when": "count > 3"}, "it fires for what holds now"),
        ({"changed": "temp"}, "it sends nothing for what is over"),
    ],
)
async def test_only_a_rule_with_incidents_is_said_to_fire(plan, shop, kafka, name, rule, said):
    for topic in ("readings", "open-alerts", "actions"):
        create_topic(kafka, f"{name}.{topic}")
    edited = shop({}) | {"rules": shop({})["rules"] | {"warm": {"from": "fridge"} | rule}}
    assert said in (await plan(shop({}), edited, also=[judge_rules]))[0]


async def test_a_database_that_is_away_or_absent_refuses_nothing(plan, shop, tmp_path):
    away = TABLE | {"url": "postgresql://127.0.0.1:1/db"}
    notes, refusal = await plan(shop({}), shop({"one": away, "two": TABLE}))
    assert "its table could not be checked" in notes and not refusal
    assert not (tmp_path / "a.db").exists()


@pytest.mark.parametrize("sink", [TABLE, FOLDER])
async def test_a_place_that_a_removed_sink_filled_is_not_filled_again(plan, shop, tmp_path, sink):
    past = shop({"old": sink}), shop({})
    assert (await plan(*past, shop({"new": sink})))[1] == ""
    execute(f"sqlite:///{tmp_path}/a.db", "CREATE TABLE t (key text)", "INSERT INTO t VALUES ('a')")
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/part.jsonl").write_text("{}")
    for doubling in (sink, sink | {"was": False}):
        assert "write `was: old`" in (await plan(*past, shop({"new": doubling})))[1]
    for safe in ({"was": "old"}, {"start": "now"}, {"from": "alerts"}):
        assert (await plan(*past, shop({"new": sink | safe})))[1] == ""
    assert await plan(*past, shop({"old": sink})) == ("it goes on from where it was removed", "")


async def test_a_table_that_was_copied_without_its_positions_is_refused(plan, shop, tmp_path):
    edit = shop({"out": TABLE}), shop({"out": TABLE | {"url": "sqlite:///b.db"}})
    assert await plan(*edit) == (
        "the other database is filled from Kafka, from where its own positions end",
        "",
    )
    with closing(sqlite3.connect(tmp_path / "b.db", isolation_level=None)) as copy:
        copy.executescript("CREATE TABLE t (key text); INSERT INTO t VALUES ('a')")
        assert "copy the table headwater_positions" in (await plan(*edit))[1]
        copy.executescript("CREATE TABLE headwater_positions AS SELECT 't' AS target")
    assert (await plan(*edit))[1] == ""


@pytest.mark.parametrize(
    ("sink", "edit", "is_unclear"),
    [
        (TABLE, {"where": "temp > 1"}, True),
        (TABLE, {"table": "other"}, False),
        (TABLE | {"table": None}, {"where": "temp > 1"}, True),
        (FOLDER, {"format": "csv"}, True),
        (FOLDER, {"path": "elsewhere"}, False),
        (HOOK, {"url": "http://127.0.0.1:1/b"}, True),
        (HOOK, {"url": "http://127.0.0.1:2/a"}, False),
    ],
)
async def test_a_sink_that_is_renamed_and_edited_must_say_so(plan, shop, sink, edit, is_unclear):
    _, refusal = await plan(shop({"old": sink}), shop({"new": sink | edit}))
    assert ("write `was: old` if it is" in refusal) == is_unclear
    for was in ("old", False):
        assert (await plan(shop({"old": sink}), shop({"new": sink | edit | {"was": was}})))[1] == ""


@pytest.mark.parametrize(
    ("sink", "edit", "said"),
    [
        (TABLE, {"from": ["fridge", "system"]}, "it takes system from where it is"),
        (TABLE, {"from": "alerts"}, "it takes alerts from as far back as it has not read"),
        (HOOK | {"from": "fridge"}, {"from": "warm"}, "warm from now, with its open incidents"),
        (TABLE, {"table": "other"}, "it goes on from where it is, at the new destination"),
        (TABLE, {"start": "now"}, "it keeps its place"),
    ],
)
async def test_it_says_where_an_edited_sink_goes_on(plan, shop, sink, edit, said):
    notes, refusal = await plan(shop({"out": sink}), shop({"out": sink | edit}))
    assert said in notes and not refusal


def with_source(name, source=None, **feed):
    source = {"type": "tcp", "listen": 5005} | (source or {})
    feed = {"from": name, "fields": {"id": "str"}, "key": "id"} | feed
    return {"sources": {name: source}, "feeds": {"fridge": feed}}


async def test_a_source_that_is_renamed_and_edited_must_say_so(plan):
    _, refusal = await plan(with_source("a"), with_source("b", {"listen": 5006}))
    assert "write `was: a` if it is" in refusal
    assert (await plan(with_source("a"), with_source("b", {"listen": 5006, "was": "a"})))[1] == ""


@pytest.mark.parametrize(
    "feed", [{"key": "meta.source + id"}, {"set": {"line": "meta.source"}, "key": "line + id"}]
)
async def test_a_source_whose_name_is_in_keys_cannot_be_renamed(plan, feed):
    _, refusal = await plan(with_source("a", **feed), with_source("b", **feed))
    assert "the keys of the feed fridge are made of `meta.source`" in refusal


async def test_a_renamed_feeds_topic_moves_unless_it_is_named(plan, shop, kafka, name):
    create_topic(kafka, old := f"{name}.feed.fridge")
    renamed = shop({}, "cooler")
    notes, refusal = await plan(shop({}), renamed)
    assert f"consumers of {old} must move; or give the feed `topic: {old}`" in notes and not refusal
    renamed["sources"]["again"] = {"type": "kafka", "topic": old}
    assert "would dry up" in (await plan(shop({}), renamed))[1]
    renamed["feeds"]["cooler"] |= {"topic": old, "was": "fridge"}
    assert await plan(shop({}), renamed) == ("", "")


async def test_a_schema_that_the_registry_would_refuse(plan, shop, name, apicurio):  # noqa: F811
    def config(feed="fridge", **fields):
        tree = shop({}, feed, **fields) | {"registry": {"url": apicurio}}
        tree["feeds"][feed] |= {
            "topic": f"{name}.out",
            "was": None if feed == "fridge" else "fridge",
        }
        return tree

    assert await plan(config()) == ("", "")
    await register_feeds(plan.project.config, plan.project.feeds)
    client, subject = SchemaRegistryClient({"url": apicurio}), f"{name}.out-value"
    await asyncio.to_thread(client.set_compatibility, subject, "BACKWARD")

    assert (await plan(config(), config(more="int")))[1] == ""
    assert (await plan(config(), config("cooler")))[1] == ""
    assert "is not compatible" in (await plan(config(), config(temp="bool")))[1]
    assert await asyncio.to_thread(client.get_versions, subject) == [1]
    away = config(temp="bool") | {"registry": {"url": "http://127.0.0.1:1"}}
    notes, refusal = await plan(config(), away)
    assert "its schema could not be checked" in notes and not refusal


async def test_an_upsert_by_a_renamed_rules_name_is_pointed_out(plan, shop):
    sinks = {"out": TABLE | {"from": "alerts", "upsert": ["rule", "key"]}}
    notes, _ = await plan(shop(sinks), shop(sinks, rule="too_warm"))
    assert "the rows of warm stay beside those of too_warm" in notes


async def test_a_name_that_an_edge_still_uses_cannot_go_to_another_source(plan, kafka, name):
    status = EdgeStatus("e", 0, sources={"b": SourceStatus()}, own_names={"b": "a"})
    create_topic(kafka, topic := f"{name}.route-state")
    produce(kafka, topic, [("status/edge/e", ROUTE_STATUS.encode(status))])
    edited = with_source("b")
    edited["sources"]["a"] = {"type": "tcp", "listen": 5006}
    assert "the edge e still calls b so" in (await plan(with_source("b"), edited))[1]
    assert (await plan(with_source("b"), with_source("a")))[1] == ""
