"""One worker's API and the commands, over readings that came through a real edge."""

import subprocess

import jsonschema
import pytest

from models.times import format_time, now_ms
from tests.support import needs, wait_for
from tests.support.processes import http_get, json_lines
from tests.support.topics import read_json
from tests.web.rig import MARKUP, MINUTE, call, get, new_rig, path, van, walk

HOUR = 60 * MINUTE
ODD_KEYS = ["a/b", "a%2Fb", "50%", "sp ace+?#&", "ünï😀", "two\nlines", "/x/", "{x}", "..", MARKUP]
PLAIN_KEYS = ["v1", "v2", "9", "10", "ahead"]
START = now_ms() // HOUR * HOUR - 3 * HOUR


PLUGIN = """
from app.plugin import app

temps = app.Table("temps", default=list)

@app.agent(app.feed("van"))
async def remember(vans):
    async for key, van in vans.items():
        temps[key].append(van.temp)
"""


@pytest.fixture(scope="module")
def rig(kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    (folder / "site.py").write_text(PLUGIN)
    with new_rig(kafka, folder, plugins=["site.py"]) as rig:
        rig.start().send(
            *(van("v1", temp, START + n * 40 * MINUTE) for n, temp in enumerate([4, 6, 3, 7])),
            van("v2", 9, START),
            van("9", 1, START, lat=52),
            van("10", 2, START, lon=None),
            van("ahead", 2, now_ms() + HOUR),
            *(van(key, 0, START) for key in ODD_KEYS),
            "garbage",
        )
        keys = len(ODD_KEYS + PLAIN_KEYS)
        wait_for(lambda: get(rig.web, "/api/devices/van")["total"] == keys)
        wait_for(lambda: get(rig.web, "/api/windows/hourly")["total"] == keys)
        wait_for(lambda: get(rig.web, "/api/alerts")["total"] == 3)
        wait_for(lambda: get(rig.web, "/api/windows/hourly/v1")["total"] == 3)
        wait_for(lambda: get(rig.web, "/api/status")["ok"])
        yield rig


def keys_of(rig, target):
    return [item["key"] for item in walk(rig.web, target)]


def open_alert(rig, key):
    return get(rig.web, f"/api/alerts?state=firing&key={key}")["items"][0]


def test_alerts_are_the_topics_objects_in_their_latest_state(rig, kafka):
    name = get(rig.web, "/api/status")["name"]
    latest = {alert["id"]: alert for alert in read_json(kafka, f"{name}.alerts")}
    shown = walk(rig.web, "/api/alerts?limit=1")
    assert shown[1].pop("fired")["message"] == "v1 is at 6.0 C"
    assert {a["id"]: a for a in shown} == {
        id_: alert | {"ack": None, "mute": None} for id_, alert in latest.items()
    }
    assert [(a["key"], a["state"]) for a in shown] == [
        ("v1", "firing"), ("v1", "resolved"), ("v2", "firing"),
    ]  # fmt: skip


def test_alerts_can_be_filtered_and_grouped(rig):
    assert keys_of(rig, "/api/alerts?state=past") == ["v1"]
    assert keys_of(rig, "/api/alerts?label=site=north") == ["v2"]
    assert keys_of(rig, "/api/alerts?q=AT+9") == ["v2"]
    assert keys_of(rig, "/api/alerts?severity=warning") == []
    page = get(rig.web, "/api/alerts?group=label:site")
    assert page["groups"] == [{"name": "south", "count": 2}, {"name": "north", "count": 1}]
    assert page["open"] == {"critical": 2}


def test_an_alert_has_its_history_and_a_chart_with_its_own_limits(rig):
    (resolved,) = get(rig.web, "/api/alerts?state=resolved")["items"]
    history = get(rig.web, path("alerts", resolved["id"]))["history"]
    assert [(r["state"], r["time"]) for r in history] == [
        ("firing", format_time(START + 40 * MINUTE)),
        ("resolved", format_time(START + 80 * MINUTE)),
    ]
    samples = [sample["values"] for sample in walk(rig.web, "/api/charts/too_warm/v1?to=")]
    assert samples == [{"temp": t, "limit.max": 5, "limit.max - 1": 4} for t in (7, 3, 6, 4)]


def test_charts_follow_regrouped_keys_and_window_rows(rig):
    by_site = walk(rig.web, "/api/charts/site_hot/south?to=")
    assert [sample["values"] for sample in by_site] == [{"temp": t, "40": 40} for t in (7, 3, 6, 4)]
    rows = walk(rig.web, "/api/charts/hourly/v1?to=")
    assert [row["values"] for row in rows] == [{"mean_temp": 3, "n": 1}, {"mean_temp": 5, "n": 2}]


def test_windows_are_open_and_recent(rig):
    rows = walk(rig.web, "/api/windows/hourly/v1?limit=2")
    assert [
        (row["type"], row["start"], row["open"], row["values"]["mean_temp"]) for row in rows
    ] == [
        ("window", format_time(START + 2 * HOUR), True, 7),
        ("window", format_time(START + HOUR), False, 3),
        ("window", format_time(START), False, 5),
    ]
    assert [row["values"] for row in get(rig.web, "/api/windows/lately/v1")["items"]] == [
        {"top": 7}
    ]


@pytest.mark.parametrize("order", ["sort=key", "sort=values.mean_temp&order=desc", "state=closed"])
def test_window_pages_join_up(rig, order):
    whole = get(rig.web, f"/api/windows/hourly?{order}")["items"]
    assert len(whole) > 1
    assert walk(rig.web, f"/api/windows/hourly?{order}&limit=1") == whole


def test_windows_sort_and_search(rig):
    by_mean = keys_of(rig, "/api/windows/hourly?latest=true&sort=values.mean_temp&order=desc")
    assert by_mean[:2] == ["v2", "v1"]
    assert keys_of(rig, "/api/windows/hourly?latest=true&q=V") == ["v1", "v2"]


def test_devices_sort_search_and_show_clock_faults(rig):
    assert keys_of(rig, "/api/devices/van?limit=4")[:2] == ["9", "10"]
    assert keys_of(rig, "/api/devices/van?sort=data.temp&order=desc&limit=4")[:2] == ["v2", "v1"]
    assert keys_of(rig, "/api/devices/van?sort=time&order=desc")[:2] == ["ahead", "v1"]
    assert keys_of(rig, "/api/devices/van?q=%C3%9CN") == ["ünï😀"]
    (faulty,) = get(rig.web, "/api/devices/van?flag=clock")["items"]
    assert faulty["key"] == "ahead"
    assert faulty["time"] == faulty["received"] < faulty["stamp"]


def test_the_map_leaves_out_a_device_with_no_position(rig):
    assert "10" not in {point["key"] for point in get(rig.web, "/api/map/van")["points"]}
    assert [p["key"] for p in get(rig.web, "/api/map/van?south=51.5")["points"]] == ["9"]
    assert get(rig.web, "/api/geofences")["lookups"]["yards"]["type"] == "FeatureCollection"


@pytest.mark.parametrize("key", ODD_KEYS)
def test_a_key_may_hold_any_character(rig, key):
    assert get(rig.web, path("devices", "van", key))["key"] == key
    for view in (("windows", "hourly"), ("readings", "van")):
        assert [item["key"] for item in get(rig.web, path(*view, key))["items"]] == [key]


@pytest.mark.parametrize(
    ("target", "status", "told"),
    [
        ("/api/windows/horly", 404, "did you mean 'hourly'"),
        ("/api/devices/vans", 404, "did you mean 'van'"),
        ("/api/devices/van/nobody", 404, "no device 'nobody'"),
        ("/api/devices/van/%ff", 404, "no device"),
        ("/api/alerts/nothing", 404, "no open or recent alert"),
        ("/api/tables/temp", 404, "did you mean 'temps'"),
        ("/api/tables/temps/nobody", 404, "no key 'nobody'"),
        ("/api/nothing", 404, "openapi.json"),
        ("/api/alerts?limit=0", 400, "limit"),
        ("/api/alerts?stat=firing", 400, "stat"),
        ("/api/alerts?cursor=x", 400, "cursor"),
        ("/api/devices/van?sort=temp", 400, "data.FIELD"),
        ("/api/readings/van/v1?from=yesterday", 400, "write it like"),
    ],
)
def test_a_wrong_request_is_told_why(rig, target, status, told):
    found, body = call(rig.web, target)
    assert (found, told in body["error"]) == (status, True), body


def test_answers_fit_the_openapi_description(rig):
    described = get(rig.web, "/api/openapi.json")
    names = {"id": open_alert(rig, "v1")["id"], "rule": "hourly", "feed": "van", "key": "v1"}
    names["table"] = "temps"
    wait_for(lambda: call(rig.web, "/api/tables/temps/v1")[0] == 200)
    readable = {target: item["get"] for target, item in described["paths"].items() if "get" in item}
    assert {"/api/alerts", "/api/windows/{rule}/{key}", "/api/status"} <= readable.keys()
    for target, operation in readable.items():
        schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
        body = get(rig.web, target.format(**names))
        jsonschema.validate(body, schema | {"components": described["components"]})


def test_metrics_pass_promtool_and_name_no_device(rig):
    metrics = http_get(rig.web, "/metrics").decode()
    command = [needs("promtool"), "check", "metrics"]
    verdict = subprocess.run(command, input=metrics, capture_output=True, text=True)
    assert (verdict.returncode, verdict.stdout + verdict.stderr) == (0, "")
    assert 'headwater_readings_total{feed="van"} 18.0' in metrics
    assert 'headwater_dead_letters_total{source="vans"} 1.0' in metrics
    assert '"v1"' not in metrics


@pytest.mark.parametrize(
    "target", ["/table/", "/router/", "/graph/", "/assignment/", "/static/../api.py"]
)
def test_nothing_else_is_served(rig, target):
    with pytest.raises(OSError, match="404"):
        http_get(rig.web, target)


def test_a_foreign_page_cannot_acknowledge(rig):
    target = path("alerts", open_alert(rig, "v2")["id"], "ack")
    assert call(rig.web, target, "POST", {"by": "x"}, {"Origin": "https://example.com"})[0] == 403
    assert call(rig.web, target, "POST", b"{")[0] == 400
    assert open_alert(rig, "v2")["ack"] is None


def test_the_api_and_the_command_see_each_others_acknowledgements_and_mutes(rig):
    alert = open_alert(rig, "v2")["id"]
    status, ack = call(rig.web, path("alerts", alert, "ack"), "POST", {"by": "ana", "why": "ice"})
    assert (status, open_alert(rig, "v2")["ack"]) == (200, ack)
    (mute,) = json_lines(
        rig.run("alerts", "mute", "--key", "v1", "--for", "1h", "--by", "bo").stdout
    )
    assert get(rig.web, "/api/mutes")["items"] == [mute]
    unhandled = get(rig.web, "/api/alerts?handled=false")["items"]
    assert [alert["state"] for alert in unhandled] == ["resolved"]  # It was over before the mute.
    listed = json_lines(rig.run("alerts").stdout)
    assert [(a["key"], a["ack"], a["mute"]) for a in listed] == [
        ("v1", None, mute),
        ("v2", ack, None),
    ]

    assert rig.run("alerts", "-c", rig.config, "unack", alert).returncode == 0
    assert call(rig.web, path("mutes", mute["id"]), "DELETE")[0] == 200
    assert keys_of(rig, "/api/alerts?handled=true") == []
    refused = rig.run("alerts", "ack", "nothing")
    assert (refused.returncode, "no open or recent alert" in refused.stderr) == (2, True)


def test_the_status_command_prints_the_ledger(rig):
    ran = rig.run("status", "--check")
    (status,) = json_lines(ran.stdout)
    assert (ran.returncode, status["type"], status["problems"]) == (0, "status", [])
    ledger = status["edges"][0]["sources"]["vans"]["ledger"]
    assert (ledger["received"], ledger["taken"], ledger["dead"]) == (19, 18, 1)
    assert status["feeds"] == {"van": {"decoded": 18, "kept": 18, "dropped": 0, "dead": 0}}


def test_status_and_ack_work_while_the_file_holds_a_bad_edit(rig, tmp_path):
    edited = tmp_path / "edited.yaml"
    edited.write_text(rig.config.read_text().replace("when", "wehn", 1))
    ran = rig.run("status", "-c", edited)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert json_lines(ran.stdout)[0]["edges"]
    alert = open_alert(rig, "v2")["id"]
    (ack,) = json_lines(rig.run("alerts", "ack", alert[:6], "-c", edited).stdout)
    assert ack["alert"] == alert
    assert rig.run("alerts", "unack", alert).returncode == 0


def test_retiring_forgets_a_device_and_an_edge(rig):
    alert = open_alert(rig, "v2")["id"]
    slip = rig.run("retire", "v22")
    assert (slip.returncode, slip.stdout, "did you mean 'v2'" in slip.stderr) == (2, "", True)
    assert rig.run("retire", "--feed", "van", "v2", "south").returncode == 0  # The last is a `by`.
    wait_for(lambda: call(rig.web, "/api/devices/van/v2")[0] == 404)
    wait_for(lambda: "retire" in get(rig.web, path("alerts", alert)).get("reason", ""))

    assert "did you mean 'depot'" in rig.run("retire", "--edge", "depto").stderr
    rig.edge.stop()
    assert rig.run("retire", "--edge", "depot").returncode == 0
    wait_for(lambda: get(rig.web, "/api/status")["edges"] == [])
