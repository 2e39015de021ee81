"""Each example, run by `headwater demo`, gives what its scenario was written to cause."""

import json
import re
from collections import Counter
from datetime import datetime
from functools import partial

import paho.mqtt.subscribe
import pyarrow.dataset
import pytest

from app.demo.simulate.midwest import TOWNS
from app.demo.simulate.scenarios import beacons, weather
from feeds.formats.flowfile import unpack
from tests.examples.running import example, matching
from tests.support.processes import get_json, http_get
from tests.support.topics import read_json


def time_of(text):
    return datetime.fromisoformat(text)


def held_for(alert):
    return (time_of(alert["time"]) - time_of(alert["since"])).total_seconds()


@example("system")
def test_system_notices_a_flood_of_garbage_and_then_the_silence(demo):
    demo.means_to_show.add("dead_letters")
    assert demo.alert("dead_letter_flood")["values"]["dead_letters"] > 50
    quiet = demo.alert("source_quiet", key="substation/meters")
    assert quiet["message"] == "meters on substation is listening, but nothing arrives"
    demo.wait(lambda: len(demo.dead()) == 15 * 10)  # Ten meters, for 15 seconds.
    assert demo.alert("dead_letters")["labels"]["source"] == "meters"
    rules = {alert["rule"] for alert in demo.alerts()}
    assert rules == {"dead_letters", "dead_letter_flood", "source_quiet"}


@example("cold-chain")
def test_cold_chain_sees_a_failure_coming_and_pages_each_shop_for_its_own_trouble(demo):
    coming = demo.alert("warm_soon", key="high-dairy-1")
    warm = demo.alert("too_warm", key="high-dairy-1", severity="warning")
    worse = demo.alert("too_warm", id=warm["id"], severity="critical")
    assert coming["time"] < warm["since"] < warm["time"] < worse["time"]
    assert (held_for(warm), warm["labels"]) == (300, {"shop": "high-street"})
    assert held_for(demo.alert("door_left_open", key="high-dairy-2")) == 120
    port = re.search(r"mqtt://127.0.0.1:(\d+)", (demo.folder / "cold-chain.yaml").read_text())[1]

    def buzzer_agrees():
        heard = paho.mqtt.subscribe.simple("buzzers/#", hostname="127.0.0.1", port=int(port))
        is_open = demo.alerts(rule="door_left_open")[-1]["state"] == "firing"
        return (heard.topic, heard.payload) == (
            "buzzers/high-dairy-2",
            b"on" if is_open else b"off",
        )

    demo.wait(buzzer_agrees)
    demo.alert("cooling_failed", key="high-dairy-1")
    cut = demo.alert("power_lost", key="harbour")

    for shop, alert in (("high-street", worse), ("harbour", cut)):
        [page] = demo.wait(partial(demo.posts, f"/shops/{shop}"))
        assert alert["message"] in page["message"]
    demo.wait(lambda: any(warm["id"] in post["message"] for post in demo.posts("/chat")))
    assert demo.posts("/shops/gare") == demo.posts("/head-office") == demo.posts("/pager") == []
    keys = {
        it["key"] for it in demo.alerts() if it["rule"] not in ("probe_quiet", "unlike_neighbours")
    }
    assert keys == {"high-dairy-1", "high-dairy-2", "harbour"}
    assert demo.wait(lambda: [it for it in demo.feed("probe") if it["neighbours"]])


@example("lorawan")
def test_lorawan_finds_the_frost_the_lost_frames_and_the_low_tank(demo):
    assert held_for(demo.alert("frost", key="hollow")) == 600
    assert demo.alert("frames_lost", key="far-gate")["values"]["f_cnt"] == 24
    assert demo.alert("tank_low", key="top-tank")["values"]["depth_m"] < 0.4
    assert len(demo.alerts(state="firing")) == 3


@example("sparkplug")
def test_sparkplug_names_aliases_and_takes_an_oven_offline_with_its_gateway(demo):
    assert held_for(demo.alert("too_hot", key="bakery/line-1/oven")) == 120
    demo.alert("oven_offline", key="bakery/line-2/oven")
    assert len(demo.alerts(state="firing")) == 2


@example("beacons")
def test_beacons_move_once_and_fill_three_orc_tables(demo):
    walker, by_the_wall = (f"{beacons.UUID}_1_{minor}" for minor in (1, 2))
    assert demo.alert("moved")["message"] == f"{walker} went from the lobby to the workshop"
    assert {row["values"]["room"] for row in demo.rows("presence", key=by_the_wall)[2:]} == {
        "workshop"
    }
    assert {alert["key"] for alert in demo.alerts()} == {walker}
    # The walker starts beside the Eddystone beacon, and then joins the one by the wall.
    demo.wait(lambda: demo.rows("occupancy", key="lobby", values={"beacons": 2}))
    demo.wait(lambda: demo.rows("occupancy", key="workshop", values={"beacons": 2}))

    def table(name):
        files = [str(file) for file in demo.files(f"{name}/**/*.orc")]
        return pyarrow.dataset.dataset(files, format="orc").to_table().to_pylist()

    assert {(r["major"], r["minor"], r["tx_power"]) for r in table("ibeacons")} == {
        (1, 1, -59),
        (1, 2, -59),
    }
    assert {row["namespace"] for row in table("eddystones")} == {beacons.NAMESPACE}
    assert {row["hostname"] for row in table("gateways")} == set(beacons.GATEWAYS)
    macs = {sighting["mac"] for sighting in demo.feed("sighting")}
    assert macs == {f"c0000000000{number}" for number in (1, 2, 3)}


@example("trucking")
def test_trucking_raises_each_kind_of_alert(demo):
    assert held_for(demo.alert("too_fast", key="14")) == 10
    assert demo.alert("speeding", key="11")["values"]["mean_speed"] > 80
    reckless = demo.alert("reckless", key="19")
    assert reckless["steps"]["fast"][0]["sky"]["weather"] == "Fog"
    demo.alert("trailer_warm", key="trailer-3")
    assert {alert["key"] for alert in demo.alerts()} == {"11", "14", "19", "trailer-3"}
    demo.wait(
        lambda: matching(get_json(demo.web, "/api/alerts")["items"], rule="speeding", key="11")
    )
    assert b"<title>" in http_get(demo.web, "/")


@example("trucking")
def test_trucking_joins_traffic_and_keeps_driver_statistics(demo):
    joined = demo.records("trucking_data_joined", at_least=14 * 180)
    traffic = demo.records("trucking_data_traffic")
    levels = {(t["routeId"], t["eventTime"]): t["congestionLevel"] for t in traffic}
    start = min(record["eventTime"] for record in joined)
    for truck in joined:
        reported = truck["eventTime"] - (truck["eventTime"] - start) % 10_000
        assert truck["congestionLevel"] == levels[truck["routeId"], reported]
    assert all({truck[flag] for truck in joined} == {0, 1} for flag in ("foggy", "rainy", "windy"))

    first_ten = matching(joined, driverId=19)[:10]
    rows = demo.wait(lambda: matching(read_json(demo.kafka, "trucking_data_driverstats"), key="19"))
    assert rows[0]["values"] == {
        "averageSpeed": pytest.approx(sum(truck["speed"] for truck in first_ten) / 10),
        "totalFog": 10,
        "totalRain": 0,
        "totalWind": 0,
        "totalViolations": sum(truck["eventType"] != "Normal" for truck in first_ten),
    }


@example("weather")
def test_weather_reads_and_posts_each_thing_once(demo):
    # The fifth advisory is issued half a minute in, and so after several polls of the rest.
    demo.wait(lambda: len(demo.posts("/chat")) >= 5)
    countries = [post["title"].partition(" - Level")[0] for post in demo.posts("/chat")]
    assert sorted(countries) == sorted(weather.COUNTRIES[: len(countries)])
    for feed, time in (("station", "observation_time_rfc822"), ("airport", "observation_time")):
        readings = demo.feed(feed, at_least=2 * len(TOWNS))
        assert set(Counter((r["station_id"], r[time]) for r in readings).values()) == {1}
    assert demo.alert("gale")["values"]["wind_mph"] == 34
    foggy = {f"SIM{list(TOWNS).index(town):02}" for town in ("Lebanon", "Rolla", "Springfield MO")}
    assert {alert["key"] for alert in demo.alerts(rule="fogged_in")} == foggy


@example("sms-tower")
def test_sms_records_are_stamped_and_summed_per_network(demo):
    assert demo.alert("per_network")["key"] == "2103"
    rows = demo.rows("per_network", key="2103")
    texts = demo.feed("sms")
    for text in texts:
        stamps = (text["tower"], text["agent"], text["agent_version"])
        assert stamps == ("basetower1", "tower-pi", "1.0.0")
        assert text["SendDateTime"] <= text["reached_edge"] <= text["reached_kafka"]
    row = max(rows, key=lambda row: row["values"]["texts"])
    start, end = time_of(row["start"]), time_of(row["end"])
    within = [t for t in matching(texts, NetworkId=2103) if start <= t["SendDateTime"] < end]
    assert row["values"] == {"texts": sum(text["SMSCount"] for text in within), "gateways": 2}


@example("breakout-garden")
def test_breakout_garden_sends_only_alarms_and_pictures(demo):
    assert demo.alert("visitor")["message"] == "Something is 180 mm from greenhouse-pi"
    spell = demo.wait(lambda: demo.rows("damp_spells"))[0]["values"]
    assert spell["peak"] == pytest.approx(75, abs=0.5)
    air = demo.records("bme680", at_least=spell["seconds"] + 4)
    for climate, range_ in zip(air, demo.records("vl53l1x", len(air)), strict=False):
        assert climate["bme680_humidity"] > 70 or range_["VL53L1X_distance_in_mm"] == 180
    assert demo.records("bh1745")[0]["BH1745_green"] == 181
    assert demo.records("lsm303d")[0]["accel_y"] == -1
    assert demo.records("ltr559")[0]["ltr559_prox"] == 340
    picture = demo.files("pictures/**/*.png")[0].read_bytes()
    assert picture.startswith(b"\x89PNG")
    sent = demo.feed("picture")
    assert picture in [reading["content"] for reading in sent]
    # The camera's first picture, which shows nobody, was taken before any of these.
    assert {reading["seen"]["label"] for reading in sent} == {"person"}
    via = {it["edge"]: it["via"] for it in get_json(demo.web, "/api/status")["edges"]}
    assert via == {"greenhouse": ["router", "cloud"], "router": ["cloud"], "cloud": []}


@example("owntracks")
def test_owntracks_reports_zones_and_keeps_each_last_position(demo):
    def van():
        return [alert["message"] for alert in demo.alerts(rule="crossed", key="courier/van")]

    demo.wait(lambda: len(van()) >= 4)
    journey = ("left the depot", "entered the market", "left the market", "entered the depot")
    assert van()[:4] == [f"courier/van {step}" for step in journey]
    assert demo.alert("battery_low")["message"] == "courier/bike has 12% left"

    def table_is_current():
        rows = demo.query("phones.db", "SELECT key, lat, lon FROM last_positions ORDER BY key")
        newest = {fix["batt"]: (fix["lat"], fix["lon"]) for fix in demo.feed("phone", 100)}
        return rows == [("courier/bike", *newest[12]), ("courier/van", *newest[81])]

    demo.wait(table_is_current)


@example("gps")
def test_gps_notices_speed_and_a_lost_fix(demo):
    assert demo.alert("fix_lost", key="van-2")["values"]["age"] == 11
    assert 124 <= demo.alert("too_fast", key="van-1")["values"]["top_speed"] <= 130
    unfixed = matching(demo.feed("van"), van="van-3")[:6]
    assert [fix["latitude"] is None for fix in unfixed] == [True] * 5 + [False]
    assert {alert["key"] for alert in demo.alerts()} == {"van-1", "van-2"}


@example("sense-hat")
def test_sense_hat_is_archived_and_told_that_it_fell(demo):
    assert 87 <= demo.alert("knocked_over")["values"]["tilt"] <= 89
    packages = [unpack(file.read_bytes()) for file in demo.files("flowfiles/*/[!.]*")]
    archived = [json.loads(content)["data"] for package in packages for _, content in package]
    first = demo.feed("hat")[0]
    assert first["temp_f"] == pytest.approx(first["tempf"] + 20, abs=0.01)
    assert first["yaw"] in [record["yaw"] for record in archived]

    port = re.search(r"mqtt://127.0.0.1:(\d+)", (demo.folder / "sense-hat.yaml").read_text())[1]
    shown = paho.mqtt.subscribe.simple("sensor/display", hostname="127.0.0.1", port=int(port))
    assert shown.payload in (b"red", b"green")


@example("wso2")
def test_wso2_events_survive_the_round_trip(demo):
    def written():
        files = demo.files("results/**/*.jsonl")
        return [
            json.loads(line)["data"] for file in files for line in file.read_text().splitlines()
        ]

    demo.wait(lambda: len(written()) >= 6)
    returned = [
        (e["timestamp"], e["sensorId"], e["longitude"], e["sensorValue"]) for e in written()
    ]
    lines = [line for f in demo.files("inbox/done/*.csv") for line in f.read_text().splitlines()]
    cells = [line.split(",") for line in lines]
    assert len(set(returned)) == len(returned)
    assert set(returned) <= {(int(c[0]), int(c[1]), float(c[3]), float(c[6])) for c in cells}
    event = demo.posts("/endpoints/sensors")[0][0]["event"]
    assert list(event["metaData"]) == ["timestamp", "sensorId", "sensorName"]
    assert demo.alert("too_hot")["key"] == "702"


@example("sql-changes")
def test_sql_changes_are_routed_geocoded_and_upserted(demo):
    def copied(table, kind):
        jobs = f"SELECT id, town, status FROM jobs WHERE kind = '{kind}' AND id <= 12"
        expected = [(*row, *TOWNS[row[1]]) for row in demo.query("dispatch.db", jobs)]
        copies = f"SELECT id, town, status, latitude, longitude FROM {table} WHERE id <= 12"
        assert sorted(demo.query("map.db", copies)) == expected
        return [status for _, _, status, *_ in expected]

    demo.wait(lambda: copied("repairs", "repair") == ["done"] * 4)
    demo.wait(lambda: Counter(copied("deliveries", "delivery")) == {"done": 6, "failed": 2})
    assert demo.alert("failed", key="5")["message"] == "The delivery in Joliet has failed"


@example("scoring")
def test_scoring_finds_the_worn_pump_with_a_model(demo):
    worn = demo.alert("wearing_out")
    assert (worn["key"], held_for(worn)) == ("pump-2", 30)
    for reading in demo.feed("pump", at_least=100):
        assert reading["healthy"]["value"] == pytest.approx(1 + reading["amps"] / 5, abs=0.05)


@example("plugin")
def test_a_plugin_finds_the_worn_pump_and_keeps_totals(demo):
    worn = demo.alert("wearing_out")
    assert (worn["key"], held_for(worn)) == ("pump-2", 30)
    totals = read_json(demo.kafka, "plugin.odd-totals", at_least=30)
    assert totals == [{"pump": "pump-2", "odd": n + 1} for n in range(len(totals))]
    assert len(totals) <= sum(reading["score"] > 6 for reading in demo.feed("pump"))


@example("plugin")
def test_a_demo_takes_up_an_edited_rule_and_shows_a_bad_edit(demo):
    demo.means_to_show.add("config_refused")
    file = demo.folder / "plugin.yaml"
    original = file.read_text()
    file.write_text(original.replace("when: score > 6", "when: scor > 6"))
    demo.process.wait_for_output("did you mean 'score'?")
    file.write_text(original + "  running: {from: pump, when: amps > 0}\n")
    demo.alert("running", key="pump-1")
