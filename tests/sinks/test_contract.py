"""What every sink promises, tested over all of them."""

import asyncio
import json
import re
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import psycopg
import pyarrow.dataset
import pytest

from agents.sinks.interface import Refused
from models.extensions import Extensions
from tests.sinks.making import reading
from tests.support import eventually
from tests.support.mysql import MysqlClient

# No sink's receiver takes it: it is too large for 64 bits, and too long for an MQTT topic.
POISON = {"n": 2**64 - 1, "id": "x" * 70_000}
AWKWARD = 'Robert\'); DROP TABLE out;-- "100%" \\N ünï 🚚'


def blocked_by_a_file(folder):
    """A file where the folder should be, which even root cannot write into."""
    return {"fail": folder.touch, "mend": folder.unlink}


def refusing_poison(receiver):
    def mend():
        receiver.answer = lambda request: 422 if b"xxxxxxxx" in request.body else 200

    mend()
    return {"fail": lambda: setattr(receiver, "answer", lambda _: 503), "mend": mend}


def postgres_case(get):
    url, server = get("postgres"), get("postgres_server")
    link = get("proxy")(server.port)

    def stored():
        with psycopg.connect(url) as connection:
            return connection.execute("SELECT n, id FROM out ORDER BY n").fetchall()

    sink = {"type": "sql", "url": url.replace(str(server.port), str(link.port), 1)}
    return {"sink": sink, "stored": stored, "fail": link.cut, "mend": link.mend}


def mysql_case(get):
    url, server = get("mysql"), get("mysql_server")
    link = get("proxy")(server.port)

    def stored():
        with MysqlClient(url) as client:
            return client.rows("SELECT n, id FROM out ORDER BY n")

    sink = {"type": "sql", "url": url.replace(f":{server.port}", f":{link.port}")}
    return {"sink": sink, "stored": stored, "fail": link.cut, "mend": link.mend}


def sqlite_case(get):
    folder = get("tmp_path") / "db"

    def stored():
        with closing(sqlite3.connect(folder / "a.db")) as connection:
            return connection.execute("SELECT n, id FROM out").fetchall()

    sink = {"type": "sql", "url": "sqlite:///db/a.db"}
    return {"sink": sink, "stored": stored, **blocked_by_a_file(folder)}


def files_case(format_):
    def case(get):
        folder = get("tmp_path") / "out"

        def stored():
            rows = pyarrow.dataset.dataset(folder, format=format_).to_table().to_pylist()
            return [(row["n"], row["id"]) for row in rows]

        sink = {"type": "files", "path": "out", "format": format_}
        return {"sink": sink, "stored": stored, **blocked_by_a_file(folder)}

    return case


def bucket_case(get):
    bucket, local = get("bucket"), files_case("parquet")(get)
    link = get("proxy")(bucket.server.port)

    def stored():
        bucket.copy_to("out", get("tmp_path"))
        return local["stored"]()

    sink = local["sink"] | bucket.section("out", link)
    return {"sink": sink, "stored": stored, "fail": link.cut, "mend": link.mend}


def http_case(batch):
    def case(get):
        receiver = get("receiver")

        def stored():
            bodies = [r.json if batch else [r.json] for r in receiver.accepted()]
            return [(one["data"]["n"], one["data"]["id"]) for body in bodies for one in body]

        sink = {"type": "http", "url": receiver.url, "batch": batch}
        return {"sink": sink, "stored": stored, **refusing_poison(receiver)}

    return case


def notify_case(get):
    receiver = get("receiver")

    def stored():
        text = "\n".join(request.json["message"] for request in receiver.accepted())
        return [(int(n), id_) for n, id_ in re.findall(r"(\d+) from (.*)", text)]

    sink = {"type": "notify", "url": f"json://{receiver.address}", "message": "{n} from {id}"}
    return {"sink": sink, "stored": stored, **refusing_poison(receiver)}


def mqtt_case(get):
    messages, link = get("published"), get("proxy")(get("mosquitto").port)

    def stored():
        return [(d["n"], d["id"]) for d in (json.loads(m.payload)["data"] for m in messages)]

    sink = {"type": "mqtt", "url": f"mqtt://{link.address}", "topic": "out/{id}/{id}"}
    return {"sink": sink, "stored": stored, "fail": link.cut, "mend": link.mend}


def plugin_case(get):
    rows, away = [], []

    class Listed:
        def __init__(self, limit):
            self.limit = limit

        async def write(self, events):
            if away:
                raise RuntimeError("the list is away")
            if any(event.data["n"] > self.limit for event in events):
                raise Refused("too large")
            rows.extend((event.data["n"], event.data["id"]) for event in events)

    return {
        "sink": {"type": "listed", "limit": 100},
        "extensions": Extensions(sinks={"listed": Listed}),
        "stored": lambda: rows,
        "fail": lambda: away.append(True),
        "mend": away.clear,
    }


CASES = {
    "postgres": postgres_case,
    "mysql": mysql_case,
    "sqlite": sqlite_case,
    "parquet": files_case("parquet"),
    "orc": files_case("orc"),
    "bucket": bucket_case,
    "http": http_case(None),
    "http-batches": http_case(4),
    "notify": notify_case,
    "mqtt": mqtt_case,
    "plugin": plugin_case,
}


@pytest.fixture(params=CASES)
def case(request, rig):
    parts = CASES[request.param](request.getfixturevalue)
    made = rig(parts["sink"] | {"where": "n != 99"}, extensions=parts.get("extensions"))
    return SimpleNamespace(**parts, rig=made)


async def holds(case, expected):
    await eventually(lambda: len(case.stored()) >= len(expected))
    assert case.stored() == expected


async def test_what_where_wants_arrives_in_order_with_its_text_unchanged(case):
    items = [reading(n, AWKWARD) for n in (0, 1, 99, *range(2, 10))]
    assert await case.rig.send(items) == []
    await holds(case, [(n, AWKWARD) for n in range(10)])


async def test_a_refused_record_is_one_dead_letter_and_its_neighbours_arrive(case):
    items = [reading(n) for n in range(10)]
    items[6] = reading(**POISON)
    [dead] = await case.rig.send(items)
    assert (dead.source, dead.feed) == ("sink:out", "fridge")
    assert json.loads(dead.payload)["data"]["n"] == POISON["n"]
    assert 0 < len(dead.reason) <= 500
    await holds(case, [(n, "a") for n in range(10) if n != 6])


async def test_an_outage_blocks_shows_in_the_status_and_makes_no_dead_letter(case):
    case.fail()
    sending = asyncio.create_task(case.rig.send([reading(n) for n in range(5)]))
    await eventually(lambda: case.rig.task.problem)
    assert not sending.done()
    case.mend()
    assert await sending == []
    assert case.rig.task.problem is None
    await holds(case, [(n, "a") for n in range(5)])


@pytest.mark.parametrize("case", ["postgres", "mysql", "bucket", "mqtt", "http"], indirect=True)
async def test_a_connection_that_broke_while_idle_is_made_again(case):
    await case.rig.send([reading(0)])
    case.fail()
    case.mend()
    assert await case.rig.send([reading(1)], offset=1) == []
    await holds(case, [(0, "a"), (1, "a")])
