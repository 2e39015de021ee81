"""`headwater topics`, with no Kafka and no secrets."""

import os
import subprocess

import pytest

from tests.support.processes import json_lines, write_yaml

CONFIG = """
name: shed
kafka: {servers: "kafka.invalid:1, kafka.invalid:2", auth: {username: u, password: "${PASSWORD}"}}
sources: {theirs: {type: kafka, topic: plant}}
feeds: {probe: {from: theirs, key: id, topic: probes, fields: {id: str, temp: float}}}
rules: {warm: {from: probe, when: temp > 8}}
sinks:
  hook: {type: http, from: alerts, url: "${HOOK}"}
  rows: {type: sql, from: probe, url: "${DATABASE}"}
"""
PLUGIN = """
from app.plugin import app

print("chatter")

@app.agent(app.feed("probe"))
async def count(probes):
    print("chatter")
    async for _ in probes.group_by(lambda it: it.id, name="id"):
        pass
"""


@pytest.fixture
def topics(processes, tmp_path):
    config = write_yaml(tmp_path / "headwater.yaml", CONFIG)
    return lambda *arguments: processes.run("topics", *arguments, config=config)


def test_each_kind_of_user_gets_what_it_uses_and_no_more(topics):
    listed = json_lines(topics("--json", "--max-message-bytes=2MiB").stdout)

    made = {it["name"]: it for it in listed if it["type"] == "topic"}
    assert {"shed.sink-hook-state", "shed.sink-rows-state", "shed.parts", "probes"} <= made.keys()
    assert made["shed.rule-state"]["replication"] == 3
    assert made["shed.rule-state"]["settings"] == {
        "cleanup.policy": "compact",
        "min.insync.replicas": "2",
        "max.message.bytes": "2097152",
    }
    may = {(it["role"], it["name"]): set(it["operations"]) for it in listed if it["type"] == "acl"}
    assert may["worker", "plant"] == {"Describe", "DescribeConfigs", "Read"}
    assert may["worker", "probes"] == {"Describe", "DescribeConfigs", "Write"}
    assert {name for role, name in may if role == "edge"} == {"shed.raw", "shed.readers"}
    assert "Write" not in may["cli", "shed."]


def test_the_script_hands_each_name_to_the_tool_as_it_is(topics, tmp_path):
    user = "User:CN=o'hara, O=$(touch ran) `x`"
    (tmp_path / "make.sh").write_text(topics("--commands", f"--for=edge={user}").stdout)
    for tool in ("kafka-topics.sh", "kafka-acls.sh"):
        (tmp_path / tool).write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
        (tmp_path / tool).chmod(0o755)

    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = ["sh", "make.sh", "--command-config", "my admin.properties"]
    given = subprocess.check_output(command, cwd=tmp_path, env=env, text=True).splitlines()

    assert given.count(f"--allow-principal={user}") == 2
    servers = "--bootstrap-server=kafka.invalid:1,kafka.invalid:2"
    assert given.count(servers) == given.count("my admin.properties") > 20
    assert not (tmp_path / "ran").exists()


def test_a_variable_in_a_topics_name_must_be_set(processes, tmp_path):
    config = write_yaml(tmp_path / "h.yaml", CONFIG.replace("topic: probes", 'topic: "${OUT}"'))
    done = processes.run("topics", config=config)
    assert (done.returncode, done.stdout) == (2, "")
    assert "OUT is not set" in done.stderr


def test_what_a_plugin_prints_is_no_part_of_the_script(processes, tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    config = write_yaml(tmp_path / "h.yaml", CONFIG, {"plugins": ["plugin.py"]})
    done = processes.run("topics", "--commands", config=config)
    assert done.stdout.startswith("#!/bin/sh\n")
    assert "--topic=shed.count-id-repartition" in done.stdout
    assert "chatter" not in done.stdout
    assert done.stderr.count("chatter") >= 2
