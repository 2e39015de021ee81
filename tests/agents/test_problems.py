"""A problem is one story in the topic, the pager, `status`, the API and the metrics."""

import json
import socket
import time

import pytest

from tests.support import free_port, wait_for
from tests.support.processes import get_json, http_get


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def shop(write_config, receiver, port):
    return write_config(f"""
        problems: {{after: 3s}}
        edge: {{id: shop-7, tags: {{site: leeds}}, heartbeat: 300ms, silent_after: 4s}}
        sources:
          probes: {{type: tcp, listen: "127.0.0.1:{port}"}}
        feeds:
          fridge: {{from: probes, format: json, key: id, fields: {{id: str, temp: float}}}}
        rules:
          too_warm: {{from: fridge, when: temp > 8}}
        sinks:
          leeds:
            {{type: notify, from: alerts, where: "labels.site == 'leeds'",
             url: "json://{receiver.address}/leeds"}}
    """)


def send(port, *lines):
    with socket.create_connection(("127.0.0.1", port)) as link:
        link.sendall("".join(f"{line}\n" for line in lines).encode())


def test_s29_a_silent_edge_pages_its_own_site_and_every_view_agrees(
    shop, processes, receiver, follow, name, web
):
    edge = processes.edge(shop).wait_for_output("is ready")
    processes.worker(shop).wait_ready(web)
    wait_for(lambda: get_json(web, "/api/status")["edges"])
    edge.kill()

    [alert] = wait_for(follow(f"{name}.alerts").json)
    assert (alert["rule"], alert["labels"]) == ("edge_silent", {"site": "leeds", "edge": "shop-7"})
    [page] = wait_for(lambda: receiver.accepted("/leeds"))
    assert alert["message"] in page.json["message"]
    checked = processes.run("status", "--check", config=shop)
    assert checked.returncode == 1
    for status in (json.loads(checked.stdout), get_json(web, "/api/status")):
        assert (status["ok"], status["alerts"]) == (False, [alert])
        assert status["problems"] == [f"edge_silent: {alert['message']}"]
    gauge = b'headwater_problems{rule="edge_silent",severity="critical"} %.1f'
    wait_for(lambda: gauge % 1 in http_get(web, "/metrics"))

    edge.start()
    wait_for(lambda: len(receiver.accepted("/leeds")) == 2)
    assert processes.run("status", "--check", config=shop).returncode == 0
    wait_for(lambda: gauge % 0 in http_get(web, "/metrics"))


def test_a_healthy_run_with_restarts_and_a_bad_message_raises_no_built_in_alert(
    write_config, processes, mosquitto, receiver, follow, name, web, tmp_path
):
    (tmp_path / "limits.csv").write_text("id,max\na,8\n")
    config = write_config(f"""
        edge: {{id: shop-7, heartbeat: 300ms}}
        sources:
          probes: {{type: mqtt, url: "{mosquitto.url}", topics: ["#"]}}
        lookups:
          limits: {{file: limits.csv, key: id, fields: {{max: float}}}}
        feeds:
          fridge:
            {{from: probes, key: id, time: ts, fields: {{id: str, temp: float}},
             enrich: {{limit: {{lookup: limits, by: id}}}}}}
        rules:
          too_warm: {{from: fridge, when: temp > limit.max}}
        sinks:
          erp: {{type: http, from: fridge, url: "{receiver.url}"}}
    """)
    edge = processes.edge(config).wait_for_output("is ready")
    worker = processes.worker(config).wait_ready(web)
    disturbances = [
        lambda: mosquitto.publish("a", "not JSON"),
        worker.restart,
        edge.restart,
        mosquitto.restart,
        lambda: (worker.stop(), worker.start()),
        lambda: (edge.stop(), edge.start()),
    ]
    for number, disturb in enumerate(disturbances, 1):
        disturb()
        mosquitto.publish("a", json.dumps({"id": "a", "ts": time.time(), "temp": 3 + number}))
        wait_for(lambda n=number: len({r.json["id"] for r in receiver.accepted()}) == n)

    alerts = follow(f"{name}.alerts")
    wait_for(alerts.json)
    wait_for(lambda: processes.run("status", "--check", config=config).returncode == 0)
    assert [alert["rule"] for alert in alerts.json()] == ["too_warm"]
    assert len(follow(f"{name}.dead").json()) == 1


def test_the_watchdog_is_fed_only_while_somebody_can_be_paged(
    write_config, processes, receiver, port, follow, name, web
):
    config = write_config(f"""
        problems: {{after: 3s}}
        watchdog: {{url: "http://{receiver.address}/alive", every: 200ms}}
        sources:
          probes: {{type: tcp, listen: "127.0.0.1:{port}"}}
        feeds:
          fridge: {{from: probes, format: json, key: id, fields: {{id: str, temp: float}}}}
        rules:
          too_warm: {{from: fridge, when: temp > 8}}
        sinks:
          pager: {{type: notify, from: alerts, url: "json://{receiver.address}/pager"}}
    """)
    processes.edge(config).wait_for_output("is ready")
    processes.worker(config).wait_ready(web)
    wait_for(lambda: len(receiver.accepted("/alive")) >= 2)
    alerts = follow(f"{name}.alerts")

    receiver.answer = lambda request: 503 if request.path == "/pager" else 200
    send(port, '{"id": "a", "temp": 9}')
    wait_for(lambda: any(alert["rule"] == "sink_failing" for alert in alerts.json()))
    fed, tries = len(receiver.accepted("/alive")), len(receiver.requests)
    wait_for(lambda: len(receiver.requests) > tries, "the pager's next attempt")
    assert len(receiver.accepted("/alive")) == fed

    receiver.answer = lambda request: 404 if request.path == "/alive" else 200
    wait_for(lambda: any(b"watchdog" in page.body for page in receiver.accepted("/pager")))
    receiver.answer = lambda request: 200
    wait_for(lambda: len(receiver.accepted("/alive")) > fed)
    wait_for(lambda: get_json(web, "/api/status")["ok"])
