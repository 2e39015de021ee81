"""config/cold-chain.yaml under real processes, with its minutes cut to seconds."""

import csv
import json
import shutil
import socket
import threading
import time
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from app.demo.local.example import EXAMPLES_FOLDER
from tests.sinks.receiver import Receiver
from tests.support import free_port, wait_for
from tests.support.topics import read_json

FRIDGES = {
    "high-street": ["high-dairy-1", "high-dairy-2"],
    "harbour": ["harbour-dairy", "harbour-fish"],
    "gare": ["gare-dairy", "gare-drinks"],
}


class Chain:
    """The example's worker, with an edge for each shop that is opened."""

    def __init__(self, processes, receiver, name, env):
        self.processes, self.receiver, self.name = processes, receiver, name
        self.config, self.ports = processes.folder / "cold-chain.yaml", {}
        self.env = env | {
            f"{to}_URL": f"json://{receiver.address}/{to}" for to in ("CHAT", "PAGER")
        }
        self.env["HEAD_OFFICE_URL"] = f"json://{receiver.address}/HEAD_OFFICE"
        shutil.copytree(EXAMPLES_FOLDER / "cold-chain", processes.folder / "cold-chain")
        shops = processes.folder / "cold-chain/shops.csv"
        shops.write_text(shops.read_text().replace("127.0.0.1:8099", receiver.address))
        shutil.copy(EXAMPLES_FOLDER / self.config.name, self.config)
        self.edit("name: cold-chain", f"name: {name}")
        self.edit("\nedge:\n", "\nedge:\n  heartbeat: 500ms\n")
        self.edit("same: [shop]\n", "same: [shop]\n    wait: 2s\n")
        self.edit("same: [shop]}", "same: [shop], wait: 2s}")

    def edit(self, old, new):
        text = self.config.read_text()
        assert old in text
        self.config.write_text(text.replace(old, new))

    def open(self, *shops, **settings):
        self.env |= settings
        self.ports = {shop: free_port() for shop in shops}
        worker = self.processes.worker(self.config, self.env)
        self.edges = {
            shop: self.processes.edge(
                self.config, self.env | {"SHOP": shop, "TCP_LISTEN": f"127.0.0.1:{port}"}
            )
            for shop, port in self.ports.items()
        }
        for edge in self.edges.values():
            edge.wait_for_output("is ready")
        worker.wait_ready(self.env["WEB"])

    def report(self, shop, temps, seconds_ago=(0,)):
        stamps = [time.time() - ago for ago in seconds_ago]
        readings = ({"id": key, "ts": ts, "temp": it} for ts in stamps for key, it in temps.items())
        with socket.create_connection(("127.0.0.1", self.ports[shop])) as probes:
            probes.sendall("".join(f"{json.dumps(each)}\n" for each in readings).encode())

    @contextmanager
    def reporting(self, temps):
        """`temps` is by shop, and may be changed meanwhile."""
        done = threading.Event()

        def keep_reporting():
            while not done.wait(0.3):
                for shop, temp in temps.copy().items():
                    with suppress(OSError):
                        self.report(shop, dict.fromkeys(FRIDGES[shop], temp))

        (thread := threading.Thread(target=keep_reporting)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def alerts(self, rule, state="firing"):
        alerts = read_json(self.env["KAFKA"], f"{self.name}.alerts")
        return {it["key"]: it for it in alerts if (it["rule"], it["state"]) == (rule, state)}

    def titles(self, path):
        return [each.json["title"] for each in self.receiver.accepted(path)]


@pytest.fixture
def chain(processes, kafka, name, web, mosquitto):
    with closing(Receiver()) as receiver:
        env = {"KAFKA": kafka, "WEB": web, "MQTT_URL": mosquitto.url}
        yield Chain(processes, receiver, name, env)


def test_a_power_cut_pages_its_shop_once_whether_or_not_the_edge_survives(chain):
    chain.edit("for: 5m", "for: 1s")
    # Real shops have a broker each. Here their edges would take turns at one.
    chain.edit("  sensors:\n", "  sensors:\n    edges: [high-street]\n")
    chain.open(*FRIDGES, DARK_AFTER="8s", QUIET_AFTER="12s")
    temps = dict.fromkeys(FRIDGES, 3)
    with chain.reporting(temps):
        wait_for(lambda: "high-meat" in chain.alerts("probe_quiet"))
        del temps["harbour"], temps["gare"]
        chain.edges["gare"].kill()
        wait_for(lambda: chain.titles("/shops/gare") and chain.titles("/shops/harbour"))
        wait_for(lambda: {*FRIDGES["harbour"]} <= chain.alerts("probe_quiet").keys())
        chain.edges["harbour"].kill()  # Its battery has run out.
        wait_for(lambda: "harbour" in chain.alerts("edge_silent"))

        temps |= {"harbour": 20, "gare": 20}
        chain.edges["gare"].start(), chain.edges["harbour"].start()
        wait_for(lambda: chain.alerts("too_warm").keys() == {*FRIDGES["harbour"], *FRIDGES["gare"]})
        # A later alert has been through the same wait, so those would have been paged by now.
        temps["high-street"] = 20
        wait_for(lambda: len(chain.titles("/shops/high-street")) == 2)
        wait_for(lambda: all(chain.titles(f"/shops/{shop}")[1:] for shop in ("harbour", "gare")))

    for shop, rule in (("harbour", "power_lost"), ("gare", "edge_silent")):
        told = [f"[{state}] {rule}: {shop} (critical)" for state in ("FIRING", "RESOLVED")]
        assert chain.titles(f"/shops/{shop}") == told
    assert chain.titles("/HEAD_OFFICE") == []


def test_at_night_a_critical_alert_is_paged_until_it_is_acknowledged_and_days_are_filed(chain):
    chain.edit("format: csv,", "format: csv, max_age: 1s,")
    chain.open(
        "high-street", NIGHT_HOURS="00:00-24:00", PAGE_AFTER="3s", PAGE_REPEAT="2s", DARK_AFTER="1h"
    )

    def pages(state, key):
        title = f"[{state}] too_warm: {key} (critical)"
        return [each for each in chain.receiver.accepted("/PAGER") if each.json["title"] == title]

    today = datetime.now(ZoneInfo("Europe/London")).replace(hour=12, minute=0)
    ago = [time.time() - (today - timedelta(days=days)).timestamp() for days in (3, 1)]
    chain.report("high-street", {"high-meat": 6}, seconds_ago=(*ago, 0))
    sent_at = time.monotonic()
    chain.report("high-street", dict.fromkeys(FRIDGES["high-street"], 20), seconds_ago=(400, 50))

    assert wait_for(lambda: pages("FIRING", "high-dairy-1"))[0].time >= sent_at + 3
    incident = chain.alerts("too_warm")["high-dairy-1"]["id"]
    wait_for(lambda: any(incident in it.json["message"] for it in chain.receiver.accepted("/CHAT")))
    chain.processes.run("alerts", "ack", incident, config=chain.config, env=chain.env)

    def dairy_1_reminders_once_dairy_2_has(more):
        enough = len(pages("STILL FIRING", "high-dairy-2")) + more
        wait_for(lambda: len(pages("STILL FIRING", "high-dairy-2")) >= enough)
        return len(pages("STILL FIRING", "high-dairy-1"))

    assert dairy_1_reminders_once_dairy_2_has(1) == dairy_1_reminders_once_dairy_2_has(2)
    chain.report("high-street", {"high-dairy-2": 1})
    wait_for(lambda: pages("RESOLVED", "high-dairy-2"))
    assert all("too_warm" in title for title in chain.titles("/PAGER"))

    def filed():
        files = (chain.processes.folder / "data/cold-chain/compliance").glob("dt=*/*.csv")
        rows = [row for file in files for row in csv.DictReader(file.read_text().splitlines())]
        return {
            row["day"]: (row["status"], row["max_c"]) for row in rows if row["key"] == "high-meat"
        }

    days = [(today - timedelta(days=days)).date().isoformat() for days in (3, 2, 1)]
    wait_for(lambda: filed().keys() >= {*days})
    seen = ("incomplete", "6.0")
    assert [filed()[day] for day in days] == [seen, ("missing", ""), seen]
