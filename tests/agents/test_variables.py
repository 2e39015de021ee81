"""Workers that share a file, but not the values of its variables."""

import pytest

from models.config.loader import Role, load_config
from tests.support import free_port, wait_for
from tests.support.processes import is_ready, write_yaml

FEED = {"from": "fridges", "key": "id", "fields": {"id": "str", "temp": "float"}}
SOURCES = {"fridges": {"type": "kafka", "topic": "in"}}
HOOK = {"type": "http", "from": "fridge", "url": "http://127.0.0.1:1"}
LOOKUP = {"file": "a.csv", "key": "id", "fields": {"most": "float"}}


def feed(**settings):
    return {"feeds": {"fridge": FEED | settings}}


def sink(**settings):
    return {"sinks": {"out": HOOK | settings}}


@pytest.fixture
def fingerprint(tmp_path):
    def of(sections, value):
        tree = {"sources": SOURCES, "feeds": {"fridge": FEED}} | sections
        file = write_yaml(tmp_path / "headwater.yaml", tree)
        return load_config(file, Role.WORKER, {"X": value}).fingerprint

    return of


@pytest.mark.parametrize(
    "sections",
    [
        feed(set={"over": "temp > ${X}"}),
        feed(where="temp > ${X:-3}"),
        feed(unique=["id", "temp + ${X}"]),
        feed(time="ts${X}"),
        feed(fields={"temp": {"type": "float", "scale": "${X}"}}),
        sink(where="temp > ${X}"),
        {"lookups": {"limits": LOOKUP | {"default": {"most": "${X}"}}}},
        {"sources": {"fridges": {"type": "kafka", "topic": "in${X}"}}},
        {"sinks": {"out": {"type": "sql", "from": "fridge", "url": "sqlite:a", "table": "t${X}"}}},
    ],
)
def test_s23_a_variable_that_decides_results_is_in_the_fingerprint(fingerprint, sections):
    assert fingerprint(sections, "1") == fingerprint(sections, "1") != fingerprint(sections, "2")


@pytest.mark.parametrize(
    "sections",
    [
        feed(schema="${X}.avsc"),
        feed(format={"avro": {"schemas": {"7": "${X}.avsc"}}}),
        feed(enrich={"w": {"http": "http://h${X}/", "fields": {"a": "str"}, "rate": "${X}"}}),
        sink(url="http://h${X}/", headers={"key": "${X}"}, timeout="${X}s"),
        sink(auth={"username": "${X}", "password": "${X}"}),
        {"sinks": {"out": {"type": "mine", "from": "fridge", "key": "${X}"}}},
        {"sinks": {"out": {"type": "files", "from": "fridge", "path": "/data/${X}"}}},
        {"sinks": {"out": {"type": "files", "from": "fridge", "path": "s3://lake/${X}"}}},
        {"lookups": {"limits": LOOKUP | {"file": "${X}.csv", "every": "${X}s"}}},
        {"sources": SOURCES | {"line": {"type": "tcp", "listen": "127.0.0.1:${X}"}}},
    ],
)
def test_secrets_paths_and_addresses_are_not(fingerprint, sections):
    assert fingerprint(sections, "1") == fingerprint(sections, "2")


def test_a_config_with_no_such_variable_has_the_fingerprint_of_the_first_release(fingerprint):
    sections = sink(url="http://h${X}/") | feed(set={"price": "'$${X}'"})
    sections["rules"] = {"warm": {"from": "fridge", "when": "temp > ${X}"}}

    assert fingerprint(sections, "1") == "43ddae1149b631aac577"


def test_s23_of_two_workers_with_different_limits_one_waits_and_names_the_setting(
    fridges, processes, told
):
    config = fridges(
        **feed(set={"over": "temp > ${LIMIT}"}), web={"listen": "${WEB}"}, problems={"after": "2s"}
    )
    webs = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    workers = [processes.worker(config, env={"LIMIT": n, "WEB": w}) for n, w in enumerate(webs)]

    wait_for(lambda: any(map(is_ready, webs)))
    [(working, _), (waiting, web)] = sorted(
        zip(workers, webs, strict=True), key=lambda pair: not is_ready(pair[1])
    )

    waiting.wait_for_output("feeds.fridge.set.over")
    assert "another config" in told("config_refused")["message"]
    assert not is_ready(web)
    working.stop()
    waiting.wait_ready(web)


def test_a_worker_joins_one_whose_release_left_variables_out_of_the_fingerprint(
    with_plugin, processes, web
):
    earlier_release = """
        import os
        from app.plugin import app

        if fingerprint := os.environ.get("EARLIER"):
            app.shared.fingerprint = fingerprint
    """
    config = with_plugin(earlier_release, **feed(where="temp > ${X}"), web={"listen": "${WEB}"})
    env = {"X": "1", "WEB": web}
    earlier = load_config(config, Role.WORKER, env).written_fingerprint
    processes.worker(config, env=env | {"EARLIER": earlier}).wait_for_output("is ready")
    other_web = f"127.0.0.1:{free_port()}"

    processes.worker(config, env=env | {"WEB": other_web}).wait_ready(other_web)

    wait_for(lambda: is_ready(web))
