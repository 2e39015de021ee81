"""A fleet goes on from what it stored. `fleet.py` says what that is."""

import base64
import json

import pytest

from tests.stored.depot import send
from tests.stored.fleet import MEMOS, fleet_in, settle_in
from tests.stored.sample import HERE
from tests.support import wait_for
from tests.support.processes import get_json, json_lines
from tests.support.topics import read_json

VERSIONS = sorted(folder.parent.name for folder in HERE.glob("v*/fleet"))


@pytest.fixture(params=VERSIONS)
def name(request, restore):
    return restore(f"fleet-{request.param}", HERE / request.param / "fleet")


@pytest.fixture
def fleet(name, processes, kafka):
    """The config's server is down, so the shop has only its copy."""
    with fleet_in(processes, kafka) as fleet:
        fleet.receiver.answer = lambda request: 503 if "/config/" in request.path else 200
        settle_in(fleet)
        yield fleet


def payload_of(shown):
    return base64.b64decode(shown["payload"]).decode()


def too_warm(kafka, name):
    return [it for it in read_json(kafka, f"{name}.alerts") if it["rule"] == "too_warm"]


def go_on(fleet, kafka, name):
    """The relay delivers what it held, and then a and b get cold and d warm."""
    firing = {alert["key"]: alert["id"] for alert in too_warm(kafka, name)}
    worker = fleet.worker()
    fleet.relay()
    fleet.shop()
    worker.wait_ready(fleet.env["WEB"])
    send(fleet.env, [("d", 5, 3, 9), ("a", 6, 3, 1), ("b", 7, 3, 1)])

    alerts = wait_for(lambda: len(found := too_warm(kafka, name)) >= 6 and found)
    assert sorted(it["key"] for it in alerts if it["state"] == "firing") == ["a", "b", "c", "d"]
    assert {it["key"]: it["id"] for it in alerts if it["state"] == "resolved"} == firing

    long = len("cold " * 250_000)
    noted = [[n, long if n in (1, 4, 6) else 0] for n in range(1, 8)]
    assert sorted(read_json(kafka, f"{name}.noted", at_least=7)) == noted

    wait_for(lambda: {"a resolved", "b resolved"} <= set(fleet.told("deputy")))
    assert sorted(fleet.told("deputy")) == ["a firing", "a resolved", "b firing", "b resolved"]
    assert sorted(fleet.told("pager")) == ["a resolved", "b resolved"]

    def is_all_taken():
        edges = get_json(fleet.env["WEB"], "/api/status")["edges"]
        [shop] = (it for it in edges if it["edge"] == "shop")
        counts = {part: n for part, n in shop["sources"]["fridges"]["ledger"].items() if n}
        assert (shop["via"], counts) == (["hq"], {"received": 7, "delivered": 7, "taken": 7})
        return True

    wait_for(is_all_taken)
    assert "data_lost" not in {it["rule"] for it in read_json(kafka, f"{name}.alerts")}
    return alerts


def test_its_worker_relay_and_shop_go_on(fleet, kafka, name):
    listed = json_lines(fleet.run("alerts", "--rule", "too_warm").stdout)
    acknowledged = {it["key"]: it["ack"] and it["ack"]["by"] for it in listed}
    assert acknowledged == {"a": "night shift", "b": None}

    alerts = go_on(fleet, kafka, name)

    assert read_json(kafka, f"{name}.pairs", at_least=1) == [[2, 7]]
    news = {"c firing", "d firing", "a resolved", "b resolved"}
    wait_for(lambda: all(news <= set(fleet.told(sink)) for sink in ("buzzer", "chime")))
    assert sorted(fleet.told("chime")) == sorted(news)
    sounded = {request.json["id"] for request in fleet.receiver.accepted("/buzzer")}
    assert sounded == {alert["id"] for alert in alerts}
    assert len(list(fleet.state.glob("config-copies/*/*"))) == 1


def test_what_was_relayed_is_repartitioned_redriven_exported_and_replayed(fleet, kafka, name):
    fleet.run("repartition", 8)  # The least count that moves both the shop and its relay.
    config = fleet.config.read_text()
    fleet.config.write_text(config.replace("memos, format: json", "memos, format: raw"))
    alerts = go_on(fleet, kafka, name)

    letters = json_lines(fleet.run("dead", "--edge", "shop", status=1).stdout)
    short, long = MEMOS
    assert [(payload_of(it), bool(it["redriven"])) for it in letters] == [
        (short, True),
        (long, False),
        (short, False),
    ]
    fleet.run("dead", "redrive")
    memos = json_lines(fleet.run("export", "memo").stdout)
    assert {it["data"]["size"]: it["received"] for it in memos} == {
        len(payload_of(it)): it["received"] for it in letters
    }

    raw = json_lines(fleet.run("export", "--raw").stdout)
    payloads = list(map(payload_of, raw))
    assert [it for it in payloads if it in MEMOS] == MEMOS
    assert sorted(json.loads(it)["n"] for it in payloads if it not in MEMOS) == [*range(1, 8)]
    assert {it["edge"] for it in raw} == {"shop"}

    replayed = json_lines(fleet.run("replay", "--from-raw", "--rule", "too_warm").stdout)
    again = [(it["id"], it["state"]) for it in replayed if it["type"] == "alert"]
    assert sorted(again) == sorted((it["id"], it["state"]) for it in alerts)
