"""`headwater up`."""

import signal
import socket

import psutil
import pytest

from tests.support import free_port, wait_for
from tests.support.processes import family_of, get_json, survivors, write_yaml
from tests.support.topics import create_topic, produce, read_topic

FRIDGES = """
name: fridges
kafka: {servers: "127.0.0.1:%(kafka)d", partitions: 1}
web: {listen: "127.0.0.1:%(web)d"}
sources:
  probes: {type: tcp, listen: "127.0.0.1:%(tcp)d"}
feeds:
  fridge: {from: probes, key: id, fields: {id: str, temp: float}}
rules:
  too_warm: {from: fridge, when: temp > 8}
"""


def test_a_config_keeps_its_alerts_between_runs(processes, tmp_path):
    ports = {part: free_port() for part in ("kafka", "web", "tcp")}
    web = f"127.0.0.1:{ports['web']}"
    config = write_yaml(tmp_path / "fridges.yaml", FRIDGES % ports)
    up = processes.headwater("up", config=config).wait_for_output("Headwater is ready")
    with wait_for(lambda: socket.create_connection(("127.0.0.1", ports["tcp"]))) as probe:
        probe.sendall(b'{"id": "a", "temp": 9.5}\n')
    (alert,) = wait_for(lambda: get_json(web, "/api/alerts")["items"])
    assert (alert["key"], alert["values"]) == ("a", {"temp": 9.5})

    second = processes.run("up", "--kafka-only", "--port", free_port(), config=config)
    assert (second.returncode, "a local stack is using" in second.stderr) == (2, True)

    family = family_of(up.pid)
    assert up.stop(signal.SIGINT) == 0
    assert not survivors(family)

    up.start().wait_for_output("Headwater is ready")
    assert [again["id"] for again in wait_for(lambda: get_json(web, "/api/alerts")["items"])] == [
        alert["id"]
    ]


def test_the_broker_alone_keeps_what_it_acknowledged_through_kill_9(processes, tmp_path):
    port, data = free_port(), tmp_path / "données du broker"
    servers = f"127.0.0.1:{port}"
    up = processes.headwater("up", "--kafka-only", "--port", port, "--data", data)
    up.wait_for_output(f"Kafka is ready at {servers}")
    create_topic(servers, "notes")
    produce(servers, "notes", [b"kept"])
    assert "log.flush.interval.messages=1\n" in (data / "kafka/server.properties").read_text()
    family = family_of(up.pid)
    listening = [c for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}

    up.child.process.kill()
    wait_for(lambda: not survivors(family))

    up.restart().wait_for_output("Kafka is ready")
    assert [record.value() for record in read_topic(servers, "notes")] == [b"kept"]


def test_ctrl_c_while_kafka_starts_leaves_nothing(processes, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    demo = processes.headwater("demo", "--port", free_port(), env={"TMPDIR": scratch})
    wait_for(lambda: list(scratch.glob("*/kafka/kafka.log")))
    family = family_of(demo.pid)
    assert demo.stop(signal.SIGINT) == 0
    assert (survivors(family), list(scratch.iterdir())) == ([], [])


@pytest.mark.parametrize("command", [("up", "--kafka-only"), ("demo",)], ids=" ".join)
def test_a_taken_port_is_said_plainly(processes, command):
    port = free_port()
    with socket.create_server(("127.0.0.1", port)):
        done = processes.run(*command, "--port", port)
    assert done.returncode == 2
    assert done.stderr.endswith(
        f"127.0.0.1:{port}: address already in use; "
        "stop what is using it, or choose another with --port\n"
    )


def test_a_config_for_another_cluster_is_refused(processes, tmp_path):
    secure = {"kafka": {"servers": f"127.0.0.1:{free_port()}", "tls": True}}
    done = processes.run("up", config=write_yaml(tmp_path / "secure.yaml", secure))
    assert done.returncode == 2
    assert "run `headwater edge` and `headwater worker` instead" in done.stderr
    assert not (tmp_path / ".headwater").exists()
