"""Routing, inhibition, scheduled mutes and rising severity, under three workers and kills."""

import json
import re
import socket
import threading

import httpx

from app.demo.local.ports import LOOPBACK, free_port
from clients.kafka import partition_of
from tests.support import wait_for
from tests.support.processes import get_json, is_ready
from tests.support.topics import create_topic, produce

PARTITIONS = 3
SITES = ("dark", "lit", "hung", "shut", "lost")


def test_each_shop_gets_its_own_pages_and_no_others(
    write_config, processes, receiver, follow, kafka, name, tmp_path
):
    def write_shops(**contacts):
        usual = {site: f"json://{receiver.address}/token-{site}" for site in SITES} | {"lost": ""}
        rows = [f"{site},8,{contact}" for site, contact in (usual | contacts).items()]
        (tmp_path / "shops.csv").write_text("\n".join(["site,limit,contact", *rows]))

    def send(**by_key):
        rows = {k: {"id": k, "site": k.partition("_")[0], "temp": t} for k, t in by_key.items()}
        produce(kafka, f"{name}.in", [(key, json.dumps(row)) for key, row in rows.items()])

    def pages(place):
        """A kill may repeat one."""
        return list(dict.fromkeys(it.json["title"] for it in receiver.accepted(f"/token-{place}")))

    def alert_of(key):
        [listed] = get_json(webs[2], f"/api/alerts?key={key}")["items"]
        return get_json(webs[2], f"/api/alerts/{listed['id']}")

    def story_of(key):
        return list(dict.fromkeys((it["type"], it["why"]) for it in alert_of(key)["story"]))

    labels = {"site": "site"}
    rising = {"warning": True, "critical": "temp > 12"}
    tree = {
        "kafka": {"servers": kafka, "partitions": PARTITIONS},
        "web": {"listen": "${WEB:-127.0.0.1:1}"},
        "problems": {"after": "2s"},
        "sources": {"in": {"type": "kafka", "topic": f"{name}.in"}},
        "lookups": {
            "shops": {"file": "shops.csv", "key": "site"}
            | {"fields": {"limit": "float", "contact": "str"}}
        },
        "feeds": {
            "probe": {"from": "in", "format": "json", "key": "id"}
            | {"fields": {"id": "str", "site": "str", "temp": "float"}}
            | {"enrich": {"shop": {"lookup": "shops", "by": "site"}}}
        },
        "rules": {
            "power_lost": {"from": "probe", "when": "temp < -50", "labels": labels},
            "warm": {"from": "probe", "when": "temp > shop.limit", "labels": labels}
            | {"severity": rising},
        },
        "inhibit": [
            {"while": "power_lost", "hold": "warm", "same": "site", "wait": "2s", "grace": "2s"}
        ],
        "sinks": {
            "page": {
                "type": "notify",
                "from": "alerts",
                "url": f"json://{receiver.address}/token-hq",
            }
            | {"to": {"lookup": "shops", "by": "labels.site", "column": "contact"}}
        },
    }
    mended = threading.Event()
    receiver.answer = lambda it: 200 if "hung" not in it.path or mended.wait(30) else 500
    write_shops()
    create_topic(kafka, f"{name}.in")
    config, webs = write_config(tree), [f"{LOOPBACK}:{free_port()}" for _ in range(3)]
    workers = [processes.worker(config, env={"WEB": web}) for web in webs]
    for worker, web in zip(workers, webs, strict=True):
        worker.wait_ready(web)
    wait_for(lambda: all(map(is_ready, webs)), "the last rebalance")
    for start, why in (("0s", "refit"), ("1h", "next week")):
        site = "shut" if why == "refit" else "lit"
        mute = {"labels": {"site": site}, "from": start, "until": "1h", "by": "ana", "why": why}
        httpx.post(f"http://{webs[2]}/api/mutes", json=mute, timeout=60).raise_for_status()

    fridges = [f"dark_{n}" for n in range(8)]
    assert {partition_of(key.encode(), PARTITIONS) for key in fridges} == set(range(PARTITIONS))
    send(**dict.fromkeys(fridges, 9), hung_1=9, lit_1=9, lost_1=9, shut_1=9, dark_mains=-99)
    wait_for(lambda: pages("lit") and pages("dark"))
    wait_for(lambda: any("sink_failing" in title for title in pages("hq")))
    assert pages("hung") == []
    assert wait_for(lambda: alert_of("dark_0")["inhibited_by"])["key"] == "dark_mains"

    workers[0].kill()
    mended.set()
    write_shops(lit=f"json://{receiver.address}/token-moved")
    workers[0].start()
    send(**dict.fromkeys(fridges[1:], 1), dark_0=13, hung_1=13)
    wait_for(lambda: len(pages("hung")) == 2)
    workers[1].kill()
    workers[1].start()
    send(lit_2=9)
    wait_for(lambda: pages("moved"))
    assert pages("dark") == ["[FIRING] power_lost: dark_mains (warning)"]
    send(lit_1=1, dark_mains=1)
    wait_for(lambda: len(pages("dark")) >= 3 and len(pages("lit")) >= 2)

    assert pages("dark")[1:] == [
        "[RESOLVED] power_lost: dark_mains (warning)",
        "[FIRING] warm: dark_0 (critical)",
    ]
    assert pages("lit") == ["[FIRING] warm: lit_1 (warning)", "[RESOLVED] warm: lit_1 (warning)"]
    assert pages("moved") == ["[FIRING] warm: lit_2 (warning)"]
    assert pages("hung") == ["[FIRING] warm: hung_1 (warning)", "[FIRING] warm: hung_1 (critical)"]
    assert [it for it in pages("hq") if "warm" in it] == ["[FIRING] warm: lost_1 (warning)"]
    assert (pages("shut"), story_of("shut_1")) == ([], [("mute", "refit")])
    held = ("inhibition", "power_lost on dark_mains")
    wait_for(lambda: story_of("dark_0") == [held, ("notification", "rise")])

    topics = ("reference", "readings", "alerts", "journal", "sink-page-state", "workers")
    stored = [record.value() or b"" for it in topics for record in follow(f"{name}.{it}").records()]
    assert not [value for value in stored if b"token-" in value]
    assert not [log for log in processes.logs().values() if "token-" in log]


def test_a_silent_edge_holds_its_own_sites_alerts(write_config, processes, receiver, web):
    ports = {site: free_port() for site in ("dark", "lit")}
    config = write_config(f"""
        edge:
          id: "${{SITE:-hq}}"
          tags: {{site: "${{SITE:-hq}}"}}
          spool: {{path: "${{SITE:-hq}}.sqlite"}}
          heartbeat: 500ms
          silent_after: 3s
        sources:
          dark: {{type: tcp, listen: "127.0.0.1:{ports["dark"]}", edges: [dark]}}
          lit: {{type: tcp, listen: "127.0.0.1:{ports["lit"]}", edges: [lit]}}
        feeds:
          probe: {{from: [dark, lit], format: json, key: id, fields: {{id: str, site: str}}}}
        rules:
          seen: {{from: probe, when: "site != ''", labels: {{site: site}}}}
        inhibit: [{{while: edge_silent, hold: seen, same: site, wait: 1s, grace: 1s}}]
        sinks:
          page: {{type: notify, from: alerts, url: "json://{receiver.address}"}}
    """)

    def titles():
        return [request.json["title"] for request in receiver.accepted()]

    def report(*sites):
        with socket.create_connection((LOOPBACK, ports["lit"])) as link:
            link.sendall("".join(f'{{"id": "{it}-1", "site": "{it}"}}\n' for it in sites).encode())

    dark, lit = (processes.edge(config, env={"SITE": site}) for site in ports)
    processes.worker(config).wait_ready(web)
    lit.wait_for_output("is ready")
    wait_for(lambda: len(get_json(web, "/api/status")["edges"]) == 2)
    dark.kill()
    wait_for(lambda: "[FIRING] edge_silent: dark (critical)" in titles())
    report("dark", "lit")
    wait_for(lambda: "[FIRING] seen: lit-1 (warning)" in titles())
    dark.start()
    wait_for(lambda: "[FIRING] seen: dark-1 (warning)" in titles())
    about_dark = [title.split(":")[0] for title in titles() if "dark" in title]
    assert about_dark == ["[FIRING] edge_silent", "[RESOLVED] edge_silent", "[FIRING] seen"]


def test_a_backlog_is_held_by_causes_in_any_partition_and_digested_by_address(
    configure, send, processes, receiver, follow, name, tmp_path
):
    labels = {"site": "id[:1]"}
    rules = {
        "mains": {"from": "fridge", "when": "temp < -50", "labels": labels},
        "warm": {"from": "fridge", "when": "temp > 8", "labels": labels},
    }
    worker, alerts = processes.worker(configure({}, rules=rules)), follow(f"{name}.alerts")
    fridges = [f"{site}{n}" for site in "abc" for n in range(6)]
    send(**dict.fromkeys(fridges, 9), a_mains=-99)
    wait_for(lambda: len(alerts.json()) == 19)
    assert worker.stop() == 0

    rows = [f"{site},json://{receiver.address}/{site}" for site in "abc"]
    (tmp_path / "shops.csv").write_text("\n".join(["site,contact", *rows]))
    sink = {"type": "notify", "from": "warm", "url": "json://127.0.0.1:1", "start": "earliest"}
    sink |= {"to": {"lookup": "shops", "by": "labels.site", "column": "contact"}}
    configure(
        {"page": sink | {"digest": {"over": 1, "every": "10s"}}},
        rules={"power_lost": rules["mains"], "warm": rules["warm"]},
        inhibit=[{"while": "power_lost", "hold": "warm", "same": "site", "wait": "1s"}],
        lookups={"shops": {"file": "shops.csv", "key": "site"}},
    )
    worker.start()

    def named(site):
        texts = " ".join(it.json["message"] for it in receiver.accepted(f"/{site}"))
        return [key for key in fridges if re.search(rf"\b{key}\b", texts)]

    wait_for(lambda: named("b") and named("c") and len(named("b") + named("c")) >= 12)
    assert [named(site) for site in "abc"] == [[], fridges[6:12], fridges[12:]]
    assert len(receiver.requests) < 12
