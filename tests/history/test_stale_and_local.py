"""Calendar windows, empty rows and stale readings, from a real worker and in every command."""

import json
import sqlite3
import uuid
from contextlib import closing

import pytest

from models.history import DEPLOYMENT, Deployment, Parts, RulePart
from models.raw import EdgeHealth, Heartbeat, Message, SourceBeat
from models.times import now_ms
from tests.history.depot import T0, Depot, at, beat, headwater, reading, tally, without_delay
from tests.support import free_port, wait_for
from tests.support.processes import Processes
from tests.support.topics import create_topic, delete_topics, produce
from tests.web.rig import get

CONFIG = """
edge: {silent_after: 1h}
sources:
  fridges: {type: mqtt, url: "mqtt://127.0.0.1:1", topics: ["#"]}
feeds:
  marker: {from: fridges, match: marker, key: id, fields: {id: str}}
  meter: {from: fridges, match: meter, key: id, time: ts, fields: {id: str, kwh: int, zone: str}}
rules:
  done: {from: marker, when: id is not None}
  quiet: {from: meter, silent_for: 3m}
  running: {from: meter, when: kwh >= 0, for: 20m}
  gap: {from: meter, window: {tumbling: 5m}, compute: {seen: coverage()}, when: seen == 0}
  local:
    from: meter
    window: {calendar: hour, zone: "{zone}", starts: "00:MM"}
    compute: {used: increase(kwh), seen: coverage(), ahead: "forecast(kwh, 60)"}
    when: used > 5
sinks:
  hours: {type: sql, from: local, table: hours, url: "sqlite:///FOLDER/rows.db"}
"""
HOUR_ENDS_S = 1_500


def entries():
    """The meter is silent from the tenth minute to the twenty-second."""
    for second in range(0, 1_801, 5):
        time = T0 + second * 1000
        yield Heartbeat(time, 5000, {"fridges": SourceBeat(5000)}, EdgeHealth())
        if second % 60 == 0 and not 540 < second < 1_320:
            data = {"id": "m", "ts": time, "kwh": second // 60, "zone": "Asia/Kolkata"}
            yield Message("fridges", time, 0, json.dumps(data).encode(), "meter")


@pytest.fixture(scope="module")
def shop(kafka, tmp_path_factory):
    folder, name = tmp_path_factory.mktemp("shop"), f"t{uuid.uuid4().hex[:10]}"
    minute = (T0 // 60_000 + HOUR_ENDS_S // 60 + 30) % 60
    config = CONFIG.replace("MM", f"{minute:02}").replace("FOLDER", str(folder))
    with pytest.MonkeyPatch.context() as patch, Processes(folder) as processes:
        patch.setattr("tests.history.depot.CONFIG", config)
        shop = Depot(kafka, name, folder, f"127.0.0.1:{free_port()}")
        try:
            processes.worker(shop.config).wait_ready(shop.web)
            shop.settle()
            shop.ship(list(entries()))
            shop.settle()
            shop.alerts = shop.live("alerts")
            yield shop
        finally:
            delete_topics(kafka, name)


def test_a_replay_gives_what_the_worker_gave(shop):
    def ours(outputs):
        return tally(without_delay(it for it in outputs if it["key"] == "m"))

    [row] = [each for each in shop.live("windows") if each["rule"] == "local"]
    assert (row["end"], row["values"]) == (at(1_500), {"used": 24, "seen": 0.25, "ahead": 26})
    for source in ([], ["--from-raw"]):
        assert ours(shop.run("replay", *source).objects) == ours(shop.live("alerts", "windows"))
    alone = shop.run("replay", "--rule", "running").objects
    assert [(each["since"], each["time"]) for each in alone] == [(at(0), at(1_320))]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [("running", "had gone stale"), ("gap", "seen was 0.0"), ("local", "used was 24")],
)
def test_an_alert_is_explained_and_becomes_a_test(shop, tmp_path, rule, cause):
    id_, case = shop.alert(rule, "m")["id"], tmp_path / "incident.test.yaml"
    [told] = shop.run("explain", id_).objects
    assert told["reproduced"] and cause in told["summary"]
    shop.run("explain", id_, "--as-test", "-o", case)
    shop.run("test", case)


def test_an_alert_that_is_waiting_is_explained(shop):
    [told] = shop.run("explain", "--rule", "running", "--key", "m", "--at", at(1_260)).objects
    assert f"was stale after {at(720)}" in told["summary"]


def test_a_backtest_shows_what_a_longer_silence_does_to_other_rules(shop):
    longer = shop.edited("longer.yaml", ("silent_for: 3m", "silent_for: 15m"))
    summaries = shop.run("backtest", longer, "--summary").objects
    changed = {
        it["rule"]: (it["current"], it["new"]) for it in summaries if it["status"] == "changed"
    }
    assert changed == {"quiet": (1, 0), "gap": (1, 0), "running": (1, 1), "local": (1, 1)}


def test_the_dashboard_shows_the_open_window(shop):
    def open_rows():
        return [it for it in get(shop.web, "/api/windows/local/m")["items"] if it["open"]]

    [row] = wait_for(open_rows)
    assert (row["start"], row["values"]["used"], row["values"]["seen"]) == (at(1_500), 6, 1)


def test_a_stretch_of_local_rows_is_replaced(shop):
    config = shop.edited("doubled.yaml", ("increase(kwh)", "2 * increase(kwh)"))
    headwater(config, "replay", "--from", at(60), "--to", at(120), "--replace", "hours")
    with closing(sqlite3.connect(shop.folder / "rows.db")) as database:
        assert database.execute("SELECT used FROM hours").fetchall() == [(48,)]


@pytest.mark.parametrize(("releases", "fired"), [([0], 1), ([0, 1], 1), ([1], 0)])
def test_history_replays_under_the_default_of_its_own_release(stored, kafka, name, releases, fired):
    rule = {"when": "n > 0", "for": "1m"}
    config, _ = stored(rule, [[reading(0, 1), beat(100, 100), beat(200, 100)]])
    config.write_text(
        config.read_text().replace("rules:\n", "rules:\n  q: {from: f, silent_for: 9s}\n")
    )
    rules = {"r": {"from": "f"} | rule, "q": {"from": "f", "silent_for": "9s"}}
    parts = Parts(rule={each: RulePart(id=each) for each in rules})
    parts.upgraded = now_ms() if 0 in releases else 0
    deployments = [
        Deployment(T0, "", rules, {}, {}),
        Deployment(parts.upgraded or T0, "", rules, {}, {}, number=1, partitions=1, parts=parts),
    ]
    create_topic(kafka, f"{name}.configs", 1)
    produce(
        kafka, f"{name}.configs", [(str(n), DEPLOYMENT.encode(deployments[n])) for n in releases]
    )
    assert len(headwater(config, "replay", "--rule", "r").objects) == fired
