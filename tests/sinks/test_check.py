import subprocess
import sys

import pytest
from pydantic import ValidationError

from agents.sinks.check import check_sinks
from models.extensions import Extensions
from tests.sinks.making import SHAPE, config_of

SHAPES = {"fridge": SHAPE, "odd": {"a_b": "int", "a": {"b": "int"}}, "recent": {"n": "int"}}
RULES = {"recent": {"from": "fridge", "window": {"last": 3}, "compute": {"n": "count()"}}}
SQL = {"type": "sql", "url": "sqlite:///a.db"}
FILES = {"type": "files", "path": "out"}
HTTP = {"type": "http", "url": "http://127.0.0.1/in"}
MQTT = {"type": "mqtt", "url": "mqtt://127.0.0.1"}
NOTIFY = {"type": "notify", "url": "json://127.0.0.1"}


class Lamp:
    def __init__(self, colour): ...

    async def write(self, events): ...


class Blocking:
    def write(self, events): ...


def faults(sink):
    extensions = Extensions(sinks={"lamp": Lamp, "blocking": Blocking})
    return [str(fault) for fault in check_sinks(config_of(sink, rules=RULES), SHAPES, extensions)]


@pytest.mark.parametrize(
    ("sink", "expected"),
    [
        (SQL | {"from": "frige"}, "from: no feed or rule is named 'frige'; did you mean 'fridge'?"),
        (SQL | {"from": "recent"}, "give that rule a `topic`"),
        (SQL | {"from": "odd"}, "a_b and a.b would share the column"),
        (SQL | {"where": "tempp > 1"}, "did you mean 'temp'"),
        (SQL | {"upsert": "idd"}, "upsert: there is no column 'idd'; did you mean 'id'?"),
        (FILES | {"format": "raw"}, "name it with `content`"),
        (FILES | {"format": "raw", "content": "n"}, "no field of bytes or text"),
        (FILES | {"name": "x"}, "jsonl files take no `name`"),
        (HTTP | {"tls": {"ca": "missing.pem"}}, "tls: cannot load missing.pem"),
        (MQTT | {"topic": "a/#"}, "name one without + and #"),
        (MQTT | {"topic": "a/{nope}"}, "sinks.out.topic"),
        (NOTIFY | {"during": "night"}, "no schedule is named 'night'"),
        (NOTIFY | {"repeat": "1m"}, "only an alert can be repeated"),
        (NOTIFY | {"url": "slakc://secret"}, "url: Apprise cannot use this url"),
        (NOTIFY | {"url": "http://127.0.0.1:9/secret"}, "url: Apprise knows no service"),
        ({"type": "file"}, "unknown type 'file'; did you mean 'files'?"),
        ({"type": "lamp", "color": "red"}, "its options are colour"),
        ({"type": "blocking"}, "async def write"),
    ],
)
def test_a_fault_names_its_place_and_the_way_out(sink, expected):
    [fault] = faults(sink)
    assert expected in fault


@pytest.mark.parametrize(
    "sink",
    [
        NOTIFY | {"url": "json://127.0.0.1/{labels.store}", "from": "alerts"},
        NOTIFY | {"url": "mailto://127.0.0.1?to={id}@example.org"},
        HTTP | {"url": "http://127.0.0.1/{store}"},
        HTTP | {"headers": {"X-Device": "{key}"}},
        SQL | {"table": "readings_{id}"},
        FILES | {"path": "out/{key}"},
    ],
)
def test_s28_a_setting_that_looks_like_a_template_is_refused_with_the_way_to_say_it(sink):
    [fault] = faults(sink)
    assert "is no template" in fault and "`where`" in fault


def test_braces_in_a_password_or_in_json_are_no_template():
    assert faults(HTTP | {"url": "http://me:p{w}d@127.0.0.1/in"}) == []
    assert faults(HTTP | {"headers": {"X-Options": '{"id": 1}', "X-Key": "a{b}c"}}) == []


@pytest.mark.parametrize(
    "sink",
    [
        SQL | {"from": ["fridge", "alerts"], "upsert": ["feed", "key"]},
        MQTT | {"topic": "a/{n + 1}/{{x}}"},
        NOTIFY | {"from": "alerts", "where": "severity == 'critical' and labels.site == 'north'"},
        {"type": "lamp", "colour": "red"},
    ],
)
def test_a_good_sink_has_no_fault(sink):
    assert faults(sink) == []


@pytest.mark.parametrize(
    "sink",
    [
        SQL | {"url": "mysql://127.0.0.1/db"},
        HTTP | {"headers": {"X": "a\nB: c"}},
        HTTP | {"auth": {"password": "alone"}},
        HTTP | {"format": "wso2_text", "batch": 5},
    ],
)
def test_options_that_could_never_work_are_refused(sink):
    with pytest.raises(ValidationError):
        config_of(sink)


@pytest.mark.parametrize(
    ("module", "sink", "extra"),
    [
        ("psycopg", SQL | {"url": "postgresql://127.0.0.1/db"}, "postgres"),
        ("pyarrow", FILES | {"format": "orc"}, "files"),
        ("apprise", NOTIFY, "notify"),
    ],
)
def test_a_missing_driver_names_its_extra(monkeypatch, module, sink, extra):
    monkeypatch.setitem(sys.modules, module, None)
    [fault] = faults(sink)
    assert f"'.[{extra}]'" in fault


def test_checking_loads_neither_faust_nor_a_driver():
    script = "import sys, agents.sinks.check; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"faust", "aiohttp", "aiomqtt", "apprise", "psycopg", "pyarrow"} & set(loaded)
