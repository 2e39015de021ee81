"""What cannot work is refused by `check`, at its line and with the way round."""

import pytest

from app.project import load_project
from app.worker.assembly import assemble
from models.config.loader import Role, load_config

AGENT = "@app.agent({})\nasync def a(s):\n    async for _ in {}: {}\n"


def agent(options="", stream="s", body="pass"):
    return AGENT.format(options, stream, body)


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        ("app.topic(pattern='a.*')", 3, "name each topic"),
        ("app.topic('a', acks=False)", 3, "use take"),
        ("app.topic('a', replicas=7)", 3, "kafka.replication"),
        ("app.Table('a', store='rocksdb://')", 3, "cannot take store"),
        ("app.Table('a', use_partitioner=True)", 3, "use group_by"),
        ("app.Table('a/b')", 3, "cannot be named"),
        ("app.Table('a').tumbling(0.5)", 3, "whole seconds"),
        ("app.Table('a', window=faust.SlidingWindow(1, 1, 1))", 3, "tumble or hop"),
        ("app.Table('a', on_window_close=print).tumbling(5)", 0, "expires="),
        ("app.GlobalTable('a')", 3, "use a lookup"),
        ("app.SetTable('a', start_manager=True)", 3, "send the change"),
        ("app.conf.broker_commit_interval = 9", 0, "broker_commit_interval would do nothing"),
        ("app.sensors.add(faust.Sensor())", 3, "/metrics"),
        ("app.on_configured.connect(lambda *a, **k: 0)", 0, "on_worker_init"),
        ("app.crontab('every day')", 3, "columns"),
        ("app = faust.App('mine', broker='kafka://nowhere.invalid')", 3, "from app.plugin import"),
        (agent("app.channel()"), 3, "memory channel"),
        (agent("app.topic('t'), value_type=str"), 3, "give it to app.topic"),
        (agent("supervisor_strategy=object"), 3, "always started again"),
        (agent("sink=[print]"), 3, "yields nothing"),
        (agent("name='route'"), 3, "built-in agent"),
        (agent(stream="s.filter(bool).noack()"), 5, "use take"),
        (agent(stream="s & s"), 5, "app.topic(A, B)"),
        (agent(stream="s.group_by(lambda it: it)"), 5, "name="),
        (agent(body="await a.ask(1)"), 5, "reply_to="),
        ("t = app.topic('t')\nasync def f():\n    async for _ in t.stream(): 0", 5, "@app.agent"),
    ],
)
def test_it_is_refused(checked, source, line, words):
    [fault] = checked(source)

    assert words in fault
    assert "warning" not in fault
    assert f"site.py:{line}:" in fault if line else "headwater.yaml" in fault


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (agent("concurrency=500"), "asyncio.gather"),
        ("app.Table('t', partitions=1)\n" + agent("app.feed('fridge')"), "leave `partitions` out"),
        ("@app.page('/api/alerts')\nasync def p(view, request): 0", "may hide"),
        ("app.Table('t', default=set)", "a set would not come back"),
        ("import collections\napp.Table('t', default=collections.Counter).tumbling(5)", "Counter"),
    ],
)
def test_it_is_warned_of(checked, source, words):
    [fault] = checked(source)

    assert "warning" in fault
    assert words in fault


def test_what_only_looks_like_a_refused_call_passes(checked):
    source = "app.conf.table_cleanup_interval = 1\napp.Table('status', store='memory://')\n"
    source += "app.SetTable('sets')\napp.Table('pairs', default=lambda: (0, 0))\n"

    assert checked(source + agent(body="','.join(map(str, [1 & 2]))")) == []


async def test_a_topics_options_are_those_with_which_it_is_made(write_plugin):
    file = write_plugin("""
        app.topic("kept", compacting=True, deleting=True, retention=60, config={"segment.ms": 5})
        app.topic("kept")
        app.topic("wide", partitions=5)
        app.topic("plain")
        app.Table("rules", partitions=1)
    """)

    wanted = assemble(load_project(file, Role.WORKER), file).wanted_topics

    expected = {"cleanup.policy": "compact,delete", "retention.ms": "60000", "segment.ms": "5"}
    assert wanted["kept"].settings.items() >= expected.items()
    assert (wanted["wide"].partitions, wanted["plain"].partitions) == (5, 1)


def test_helpers_are_found_and_an_edit_of_one_is_an_edit_of_the_config(plugin, tmp_path):
    source = "import helpers\nfrom shapes import box\nsize = helpers.N * box.N"
    package = {"shapes/__init__.py": "", "shapes/box.py": "from .deep import N", "unused.py": ""}
    seen = []
    for helper, deep, unused in [(2, 3, ""), (2, 3, "x = 1"), (4, 3, ""), (4, 5, "")]:
        files = {"helpers.py": f"N = {helper}", "shapes/deep.py": f"N = {deep}"}
        size = plugin(source, package | files | {"unused.py": unused}).size
        seen.append((size, load_config(tmp_path / "headwater.yaml", Role.ALL).fingerprint))

    assert [size for size, _ in seen] == [6, 6, 12, 20]
    assert len(set(seen)) == len({fingerprint for _, fingerprint in seen}) == 3


@pytest.mark.parametrize("plugins", [["site.py", "shared.py"], ["shared.py", "site.py"]])
def test_a_plugin_that_another_imports_runs_once(checked, plugins):
    shared = "from app.plugin import app\ntable = app.Table('t')"

    assert checked("from shared import table", {"shared.py": shared}, plugins=plugins) == []


@pytest.mark.parametrize(
    ("source", "neighbour", "words"),
    [
        ("from models import Order", "models.py", "Headwater's own package `models`"),
        ("import agents.mine", "agents/mine.py", "Headwater's own package `agents`"),
        ("def f():\n    import rules", "rules.py", "Headwater's own package `rules`"),
        ("from app import mine", "app.py", "Headwater's own package `app`"),
        ("import queue", "queue.py", "another module of that name"),
        ("import broken", "broken.py", "broken.py:1: NameError"),
    ],
)
def test_a_neighbour_that_cannot_be_imported_is_named(checked, source, neighbour, words):
    [fault] = checked(source, {neighbour: "oops"})

    assert words in fault


def test_a_neighbour_that_is_not_imported_does_no_harm(checked):
    assert checked("import models.times", {"rules.py": "oops", "models/pump.onnx": ""}) == []
