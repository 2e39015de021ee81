"""Edges that poll one web server for their config."""

import json
import time

import psutil
import pytest

from tests.edge.certificates import self_signed
from tests.edge.harness import send
from tests.rollout.site import Fleet, publish
from tests.support import free_port, wait_for
from tests.support.nginx import Nginx
from tests.support.onnx_models import dense
from tests.support.processes import get_json, http_get

FEED = {"from": "s", "key": "id", "fields": {"id": "str", "temp": "float"}}
LIMIT = {"enrich": {"l": {"lookup": "limits", "by": "'a'"}}, "edge_filter": "temp > l.max"}
FILTERING = {
    "lookups": {"limits": {"file": "limits.csv", "key": "id", "fields": {"max": "float"}}},
    "feeds": {"f": FEED | LIMIT},
}


class Chain:
    """A head office's nginx, with a token and a private CA, and the shops' edges."""

    def __init__(self, folder, processes, follow, name, kafka):
        self.root, tls = folder / "www", self_signed(folder)
        guard = 'if ($http_authorization != "Bearer hunter2") { return 401; }'
        self.nginx = Nginx(folder, f"root {self.root};", guard, tls=tls)
        self.url = f"{self.nginx.url}/site.yaml"
        env = {"CONFIG_TOKEN": "hunter2", "CONFIG_CA": tls["cert"], "POLL_EVERY": "200ms"}
        env = {f"HEADWATER_{name}": value for name, value in env.items()} | {"NO_PROXY": "*"}
        self.fleet = Fleet(processes, follow(f"{name}.raw"), self.url, env)
        self.silent_after = "20s"
        self._name, self._kafka, self._sent = name, kafka, []

    def publish(self, servers=None, edge=None, **sections):
        own = {"id": "${SHOP}", "spool": {"path": "${SHOP}.db"}, "heartbeat": "500ms"}
        config = {
            "name": self._name,
            "kafka": {"servers": servers or self._kafka, "partitions": 2},
            "edge": own | {"silent_after": self.silent_after} | (edge or {}),
            "sources": {"s": {"type": "tcp", "listen": "${PORT}"}},
        }
        return publish(self.root / "site.yaml", config | sections)

    def send(self, temp=99):
        """A reading to each edge, at one try."""
        reading = b'{"id": "%d", "temp": %d}' % (len(self._sent), temp)
        for port in self.fleet.ports.values():
            send(port, reading + b"\n")
        self._sent.append(reading if temp == 99 else None)

    def has_every_message_once(self):
        wanted = sorted(filter(None, self._sent))
        for name in self.fleet.edges:
            wait_for(lambda name=name: set(self.fleet.received(name).payloads) >= set(wanted))
            assert sorted(self.fleet.received(name).payloads) == wanted

    def wait_for_trial(self, config, *names):
        for edge in map(self.fleet.edges.get, names or self.fleet.edges):
            tried = f"trying the config {config}"
            wait_for(lambda edge=edge, it=tried: "is ready" in edge.output().partition(it)[2])


@pytest.fixture
def chain(tmp_path, processes, follow, name, kafka):
    chain = Chain(tmp_path, processes, follow, name, kafka)
    with chain.nginx:
        yield chain


@pytest.fixture
def start_worker(write_config, processes, web):
    def start():
        config = {"sources": {"s": {"type": "tcp", "listen": 1}}, "feeds": {"f": FEED}}
        processes.worker(write_config(config | {"problems": {"after": "2s"}})).wait_ready(web)

    return start


def refusals_and_groups(web):
    status = get_json(web, "/api/status")
    alerts = [it for it in status["alerts"] if it["rule"] == "config_refused"]
    groups = [(it["config"], bool(it["refused"]), len(it["edges"])) for it in status["rollout"]]
    return [it["values"]["count"] for it in alerts], groups


def test_two_edges_wait_for_a_late_file_and_refuse_slips(chain, start_worker, web):
    first, fleet = chain.publish(), chain.fleet.start(2)
    start_worker()
    fleet.wait_until(first)
    chain.send()
    for edge in fleet.edges.values():
        assert psutil.Process(edge.pid).memory_info().rss < 70e6

    second = chain.publish(**FILTERING)
    (refusal,) = set(fleet.wait_until(first, "the server does not have limits.csv"))
    assert second in refusal
    wait_for(lambda: refusals_and_groups(web) == ([2], [(first, True, 2)]))
    shown = get_json(web, "/api/status")["edges"][0]
    assert (shown["config"], shown["config_refused"]) == (first, refusal) and shown["version"]
    assert b'headwater_fleet_edge_config_refused{edge="shop-1"} 1.0' in http_get(web, "/metrics")
    publish(chain.root / "limits.csv", "id,max\na,8\n")
    fleet.wait_until(second)
    chain.send(5)
    chain.send()
    chain.has_every_message_once()
    whole = (chain.root / "site.yaml").read_bytes()
    publish(chain.root / "site.yaml", whole[: whole.index(b"\nfeeds")])
    fleet.wait_until(second, "it may be cut short")
    chain.publish(
        **FILTERING, sources={"s": {"type": "tcp", "listen": "${PORT}", "edges": "shop0"}}
    )
    wait_for(lambda: "did you mean 'shop-0'?" in fleet.edges["shop-0"].output())
    wait_for(lambda: "an edge with no source" in fleet.edges["shop-1"].output())
    publish(chain.root / "site.yaml", "# Kühl".encode("cp1252"))
    wait_for(lambda: f"{chain.url}: is not readable text" in fleet.edges["shop-0"].output())


@pytest.mark.chaos
def test_two_edges_outlast_a_cut_uplink_and_a_power_cut(chain, processes, kafka_link):
    publish(chain.root / "limits.csv", "id,max\na,8\n")
    second, fleet = chain.publish(**FILTERING), chain.fleet.start(2)
    fleet.wait_until(second)
    chain.send()

    kafka_link.cut()
    third = chain.publish(kafka_link.address, **FILTERING)
    chain.wait_for_trial(third, "shop-0")
    fleet.edges["shop-0"].kill()
    chain.wait_for_trial(third, "shop-1")
    chain.nginx.stop()
    fleet.edges["shop-0"].start().wait_for_output("is ready")
    chain.send()
    (cut_short, cut_off) = fleet.wait_until(second, "is refused")
    assert "lost its power" in cut_short and "its uplink delivered nothing" in cut_off
    chain.send(5)
    chain.send()
    chain.has_every_message_once()
    local = processes.run("status", "--edge", config=chain.url, env=fleet.env("shop-0"))
    assert json.loads(local.stdout)["config"].startswith(f"{second}+")


@pytest.mark.chaos
def test_twenty_edges_take_up_an_edit_and_outlast_those_that_fail(
    chain, start_worker, web, kafka_link, follow, name, write_config, processes, proxy
):
    def settles(config, refused=None):
        fleet.wait_until(config, refused, timeout=300)
        wait_for(lambda: refusals_and_groups(web)[0] == ([20] if refused else []))
        wanted = [config, bool(refused)]
        wait_for(lambda: sum(n for *it, n in refusals_and_groups(web)[1] if it == wanted) == 20)
        chain.send()
        chain.has_every_message_once()

    chain.silent_after = "1m"
    first, fleet = chain.publish(), chain.fleet.start(20)
    start_worker()
    settles(first)
    pids = [edge.pid for edge in fleet.edges.values()]
    good = chain.publish(edge={"tags": {"edition": "2"}})
    chain.send()
    settles(good)
    assert all(fleet.received(it).shipments[-1].tags == {"edition": "2"} for it in fleet.edges)
    chain.publish(edge={"hartbeat": "1s"})
    settles(good, "did you mean 'heartbeat'?")

    kafka_link.cut()
    moved = chain.publish(kafka_link.address)
    chain.wait_for_trial(moved)
    chain.send()
    settles(good, "its uplink delivered nothing")
    kafka_link.mend()
    settles(moved)  # It was only an outage.

    relay = {"shops": {"type": "relay", "listen": (port := free_port())}}
    processes.edge(write_config({"edge": {"id": "hq"}, "sources": relay}, "hq.yaml"))
    (link := proxy(port)).cut()
    relayed = chain.publish(edge={"uplink": {"url": f"http://{link.address}"}})
    chain.wait_for_trial(relayed)
    chain.send()
    settles(moved, "its uplink delivered nothing")
    link.mend()
    kafka_link.cut()
    chain.send()
    settles(relayed)  # With the old uplink down, the edit is the cure.
    assert [edge.pid for edge in fleet.edges.values()] == pids
    alerts = [json.loads(it.value()) for it in follow(f"{name}.alerts").records()]
    told = [(it["rule"], it["state"]) for it in alerts]
    assert told == [("config_refused", "firing"), ("config_refused", "resolved")] * 2


CRASHING = """
import os, signal, sys
if "--check-edit" not in sys.argv:
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.chaos
def test_an_edge_is_never_left_stranded(chain, processes, mosquitto, tmp_path):
    def publish_with(rows="a,8", **sections):
        publish(chain.root / "limits.csv", f"id,max\n{rows}\n")
        return chain.publish(**FILTERING, sources=sources, **sections)

    sources = {"s": {"type": "tcp", "listen": "${PORT}"}}
    fleet = chain.fleet.start(1)
    edge = fleet.edges["shop-0"].wait_for_output("waits for its server")
    assert edge.stop() == 0

    sources["bad"] = {"type": "tcp", "listen": chain.nginx.port}
    publish_with()
    assert edge.start().wait() == 2 and "cannot listen on" in edge.output()
    sources = {"s": sources["s"], "m": {"type": "mqtt", "url": mosquitto.url, "topics": "t"}}
    good = publish_with()
    edge.start().wait_for_output("is ready")
    fleet.wait_until(good)
    second = processes.run("edge", config=chain.url, env=fleet.env("shop-0"))
    assert (second.returncode, "another edge is using" in second.stderr) == (2, True)

    publish_with("a,100")
    wait_for(lambda: "loaded the lookup 'limits'" in edge.output())
    assert edge.output().count("is ready") == 1, "new rows need no restart"
    good, sent = publish_with(edge={"tags": {"a": "b"}}), []
    while edge.output().count("is in force") < 3:
        sent.append(b"%d" % len(sent))
        mosquitto.publish("t", sent[-1])
    wait_for(lambda: sent[-1] in fleet.received("shop-0").payloads)
    assert fleet.received("shop-0").payloads == sent

    (tmp_path / "crashing.py").write_text(CRASHING)
    publish_with(plugins=["crashing.py"])
    assert edge.wait() == -9
    edge.start()
    fleet.wait_until(good, "crashed or lost its power")
    publish_with(name="other")
    fleet.wait_until(good, "it changes `name`")
    chain.nginx.stop()
    wait_for(lambda: "cannot ask for edits" in str(fleet.received("shop-0").beats[-1]))


@pytest.mark.chaos
def test_an_edges_own_alarm_is_rolled_out_with_its_lookup_and_sounds_once(chain, receiver):
    config = {
        "lookups": FILTERING["lookups"],
        "feeds": {"f": FEED | {"enrich": LIMIT["enrich"]}},
        "rules": {"warm": {"from": "f", "when": "temp > l.max"}},
        "sinks": {"bell": {"type": "http", "from": "warm", "run_on": "edge", "url": receiver.url}},
    }
    first, fleet = chain.publish(), chain.fleet.start(1)
    fleet.wait_until(first)
    publish(chain.root / "limits.csv", "id,max\na,8\n")
    fleet.wait_until(chain.publish(**config))
    chain.send()
    wait_for(lambda: receiver.requests)
    fleet.wait_until(chain.publish(edge={"tags": {"a": "b"}}, **config))
    chain.send()
    wait_for(lambda: len(receiver.requests) > 1)
    chain.has_every_message_once()
    assert len(receiver.requests) == 2


@pytest.mark.chaos
def test_an_open_alarm_behind_a_relay_outlasts_edits_of_its_rule_and_model_and_their_failure(
    chain, receiver, write_config, processes, web, follow, name
):
    def publish_with(weight=1, uplink=None, **rule):
        publish(chain.root / "m.onnx", dense(["N", 1], [[weight]]).SerializeToString())
        parts["rules"] = {"warm": {"from": "f", "when": "risk.value > 50"} | rule}
        return chain.publish(
            edge={"uplink": {"url": f"http://127.0.0.1:{uplink or port}"}}, **parts
        )

    def measure(key, temp):
        reading = {"id": key, "ts": time.time(), "temp": temp}
        send(fleet.ports["shop-0"], json.dumps(reading).encode() + b"\n")

    def heard():
        return [(it.json["key"], it.json["state"], it.json["id"]) for it in receiver.requests]

    def told():
        alerts = follow(f"{name}.alerts").json()
        return [(it["key"], it["state"], it["id"]) for it in alerts if it["rule"] == "warm"]

    relay = {"shops": {"type": "relay", "listen": (port := free_port())}}
    processes.edge(write_config({"edge": {"id": "hq"}, "sources": relay}, "hq.yaml"))
    step = {"risk": {"model": "m.onnx", "input": "temp"}}
    parts = {
        "feeds": {"f": FEED | {"time": "ts", "enrich": step}},
        "sinks": {"bell": {"type": "http", "from": "warm", "run_on": "edge", "url": receiver.url}},
    }
    first, fleet = publish_with(), chain.fleet.start(1)
    (processes.folder / "m.onnx").write_bytes((chain.root / "m.onnx").read_bytes())
    at_office = write_config(parts | {"sources": {"s": {"type": "tcp", "listen": 1}}})
    processes.worker(at_office).wait_ready(web)
    fleet.wait_until(first)
    measure("a", 60)
    wait_for(heard)

    failing = publish_with(0.5, uplink=free_port(), where="temp > 70")
    chain.wait_for_trial(failing)
    measure("b", 60)
    fleet.wait_until(first, "its uplink delivered nothing")
    wait_for(lambda: len(heard()) == len(told()) == 2)
    assert sorted(heard()) == sorted(told())

    fleet.wait_until(publish_with(2, when="risk.value > 55"))
    starts = fleet.edges["shop-0"].output().count("is ready")
    parts["sinks"]["office"] = {"type": "http", "from": "warm", "url": receiver.url}
    fleet.wait_until(publish_with(2, when="risk.value > 55"))
    assert fleet.edges["shop-0"].output().count("is ready") == starts
    measure("a", 30)
    measure("b", 20)
    wait_for(lambda: len(heard()) > 2)
    assert heard()[2:] == [("b", "resolved", heard()[1][2])]


@pytest.mark.chaos
def test_a_trial_judges_an_uplink_that_worked_and_no_outage_keeps_an_edit_out(chain, kafka_link):
    first, fleet = chain.publish(kafka_link.address), chain.fleet.start(1)
    fleet.wait_until(first)
    edge = fleet.edges["shop-0"]
    second = chain.publish(kafka_link.address, edge={"tags": {"a": "b"}})
    edge.wait_for_output("trying the config")
    edge.pause()
    kafka_link.cut()
    edge.resume()
    edge.wait_for_output("its uplink delivered nothing")
    edge.wait_for_output(f"the config {second} is in force")
    kafka_link.mend()
    fleet.wait_until(second)
