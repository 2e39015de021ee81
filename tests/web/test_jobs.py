"""An operator's jobs through the API of one worker, and what becomes of the views' process."""

import csv
import io
import json
import urllib.request
import uuid
from urllib.parse import quote

import psutil
import pytest

from models.times import format_time, now_ms
from tests.support import wait_for
from tests.support.processes import Processes, http_get, is_ready, json_lines, survivors, write_yaml
from tests.support.topics import delete_topics
from tests.web.rig import MINUTE, Rig, call, get, path, walk

HOUR = 60 * MINUTE
NOW = now_ms() // HOUR * HOUR
START = NOW - 40 * HOUR
BIG, LONG_KEY = 8944500102198304826, "😀" * 700
CONFIG = """
worker: {session_timeout: 6s}
edge: {id: depot, heartbeat: 500ms}
sources:
  in: {type: tcp, listen: "${TCP:-127.0.0.1:1}"}
feeds:
  van:
    from: in
    key: id
    time: ts
    fields: {id: str, kind: str, temp: float, lat: float, lon: float, site: str, sim: int}
    where: kind == 'van'
  moving: {from: van, where: lat is not None}
  door:
    {from: in, key: id, time: ts, fields: {id: str, kind: str}, where: kind == 'door'}
rules:
  warm:
    from: van
    when: temp > 8
    severity: critical
    message: "{key} is at {temp} C"
    labels: {site: site}
  opened: {from: door, when: kind == 'door'}
  hourly: {from: van, window: {tumbling: 1h}, compute: {top: max(temp)}}
"""


def line(key, temp=1.0, ts=None, kind="van", **more):
    return json.dumps({"id": key, "kind": kind, "temp": temp, "ts": ts or now_ms(), **more})


def period(start, end):
    return f"from={format_time(start)}&to={format_time(end)}"


@pytest.fixture(scope="module")
def rig(kafka, tmp_path_factory):
    name, folder = f"t{uuid.uuid4().hex[:10]}", tmp_path_factory.mktemp("jobs")
    defaults = {"name": name, "kafka": {"servers": kafka, "partitions": 2}}
    defaults["web"] = {"listen": "${WEB:-127.0.0.1:1}"}
    with Processes(folder) as processes:
        rig = Rig(processes, write_yaml(folder / "headwater.yaml", CONFIG, defaults)).start()
        rig.worker = rig.workers[rig.web]
        rig.unopened = children(rig), list(folder.glob(".headwater/*"))
        minutes = (n for n in range(36 * 60) if not 600 <= n < 900)
        rig.send(*(line("log", -9 if n == 77 else n % 2, START + n * MINUTE) for n in minutes))
        rig.send(*(line(f"s{n}", 9, site="Leeds" if n % 2 else "York") for n in range(30)))
        rig.send(*(line(f"m{n}", lat=50 + n / 1e3, lon=n % 40 / 10) for n in range(1_600)))
        wait_for(lambda: get(rig.web, "/api/devices/van")["total"] == 1 + 30 + 1_600)
        yield rig
    delete_topics(kafka, name)


def children(rig):
    return survivors(psutil.Process(rig.worker.pid).children())


def alerts(rig, wanted):
    return walk(rig.web, f"/api/alerts?{wanted}")


def post(rig, target, **body):
    status, answer = call(rig.web, target, "POST", body)
    assert status == 200, answer
    return answer


def incident(rig, key, ts=None):
    rig.send(line(key, 9, ts))
    return wait_for(lambda: alerts(rig, f"key={key}&state=firing"))[0]["id"]


def resolve(rig, key, ts=None):
    rig.send(line(key, 1, ts))
    wait_for(lambda: not alerts(rig, f"key={key}&state=firing"))


def test_a_dashboard_that_was_never_opened_has_no_process_and_no_file(rig):
    assert rig.unopened == ([], [])
    state = wait_for(lambda: (it := get(rig.web, "/api/store"))["progress"] == 1 and it)
    assert (state["problem"], state["file"].endswith(".0.sqlite")) == (None, True)


def test_a_period_is_of_the_readings_own_times_whatever_came_later(rig):
    assert get(rig.web, f"/api/readings/van/log?from={format_time(NOW - HOUR)}")["items"] == []
    second_hour = period(START + HOUR, START + 2 * HOUR)
    page = get(rig.web, f"/api/readings/van/log?{second_hour}")
    times = [format_time(START + n * MINUTE) for n in range(119, 59, -1)]
    assert ([it["time"] for it in page["items"]], page["total"]) == (times, 60)
    assert len(walk(rig.web, "/api/readings/van/log?limit=500")) == 31 * 60
    assert len(walk(rig.web, "/api/windows/hourly/log?limit=7")) == 31
    [row] = get(rig.web, f"/api/windows/hourly/log?{second_hour}")["items"]
    assert row["start"] == format_time(START + HOUR)
    assert get(rig.web, f"/api/windows/hourly?latest=true&{second_hour}")["items"] == [row]


def test_a_long_period_is_thinned_with_its_extremes_and_gaps(rig):
    page = get(rig.web, "/api/readings/van/log?points=20")
    assert (page["thinned"], page["total"], len(page["items"]) < 100) == (True, 31 * 60, True)
    assert {it["data"]["temp"] for it in page["items"]} == {-9, 0, 1}
    ends = (format_time(START + n * MINUTE) for n in (599, 900))
    assert page["gaps"] == [dict(zip(("from", "to"), ends, strict=True))]


def test_a_download_is_whole_and_exact_and_runs_nothing_in_a_spreadsheet(rig):
    def table(target):
        return list(csv.DictReader(io.StringIO(http_get(rig.web, target).decode("utf-8-sig"))))

    rows = table("/api/readings/van/log?format=csv")
    assert (len(rows), rows[0]["time"], rows[77]["temp"]) == (31 * 60, format_time(START), "-9.0")
    assert len(table("/api/windows/hourly/log?format=csv")) == 31
    assert table("/api/readings/van/nobody?format=csv") == []

    rig.send(line("=1+1", 8.004, site='@cmd,"x"\n', sim=BIG))
    [row] = wait_for(lambda: table(path("readings", "van", "=1+1") + "?format=csv"))
    shown = [row[name] for name in ("key", "site", "temp", "sim")]
    assert shown == ["'=1+1", '\'@cmd,"x"\n', "8.004", str(BIG)]
    assert get(rig.web, path("readings", "van", "=1+1"))["items"][0]["data"]["sim"] == BIG
    [row] = wait_for(lambda: table("/api/alerts?format=csv&q=1%2B1"))
    assert row["message"] == "'=1+1 is at 8.004 C"


def test_a_queued_reading_does_not_become_the_last(rig):
    now = now_ms()
    rig.send(*(line("queued", n, now - ago) for n, ago in ((2, 0), (3, 2 * HOUR), (4, 500))))
    wait_for(lambda: get(rig.web, "/api/readings/van/queued")["total"] == 3)
    rig.send(line("queued-after"))
    wait_for(lambda: get(rig.web, "/api/devices/van?q=queued")["total"] == 2)
    assert get(rig.web, "/api/devices/van/queued")["data"]["temp"] == 2


@pytest.mark.parametrize("feed", ["van", "moving"])
def test_a_map_shows_an_alert_at_every_zoom_and_no_bad_fix(rig, feed):
    rig.send(line("m5", 9, lat=50.005, lon=0.5), line("lost", lat=999, lon=999))
    wait_for(lambda: alerts(rig, "key=m5") and call(rig.web, f"/api/devices/{feed}/lost")[0] == 200)
    whole = get(rig.web, f"/api/map/{feed}")
    [hot] = [point for point in whole["points"] if point["severity"]]
    assert (hot["severity"], hot["alerts"], hot["count"] > 1) == ("critical", 1, True)
    assert (sum(it["count"] for it in whole["points"]), whole["extent"]["east"]) == (1_600, 3.9)
    for close in ("north=50.1", "key=m5"):
        points = get(rig.web, f"/api/map/{feed}?{close}")["points"]
        assert [(it["key"], it["severity"]) for it in points if it["alerts"]] == [
            ("m5", "critical")
        ]
    [device] = get(rig.web, f"/api/devices/{feed}?alerting=true&q=m")["items"]
    assert (device["key"], device["severity"]) == ("m5", "critical")


def test_a_devices_alerts_are_those_of_its_own_feed(rig):
    rig.send(line("twin", 9), line("twin", kind="door"))
    wait_for(lambda: len(alerts(rig, "key=twin")) == 2)
    for feed, rule in (("van", "warm"), ("moving", "warm"), ("door", "opened")):
        assert [it["rule"] for it in alerts(rig, f"key=twin&feed={feed}&state=firing")] == [rule]
    assert "did you mean 'van'" in call(rig.web, "/api/alerts?feed=vans")[1]["error"]


def test_the_morning_after_says_what_fired_and_who_really_handled_it(rig):
    night, keys = NOW - 20 * HOUR, ("acked", "muted", "missed", "lapsed")
    ids = {key: incident(rig, key, night + n * MINUTE) for n, key in enumerate(keys)}
    for who in ("ana", "bob"):
        post(rig, path("alerts", ids["acked"], "ack"), by=who)
    mute = post(rig, "/api/mutes", key="muted", by="cat")
    post(rig, path("alerts", ids["lapsed"], "ack"), by="dan", until="1s")
    for key in keys[:3]:
        resolve(rig, key, night + HOUR)
    call(rig.web, path("mutes", mute["id"]), "DELETE")
    post(rig, "/api/mutes", key="missed", by="too late")
    wait_for(lambda: alerts(rig, "key=lapsed&handled=false"))

    overnight = f"{period(night, night + 10 * MINUTE)}&fired=true&order=asc&sort=key"
    found = {it["key"]: it for it in alerts(rig, overnight)}
    handlers = {key: [each["by"] for each in it.get("handled_by", ())] for key, it in found.items()}
    assert handlers == {"acked": ["ana", "bob"], "muted": ["cat"], "missed": [], "lapsed": ["dan"]}
    assert (found["muted"]["mute"]["by"], found["missed"]["mute"]) == ("cat", None)
    assert [it["key"] for it in alerts(rig, f"{overnight}&ever_handled=false")] == ["missed"]
    assert [it["key"] for it in alerts(rig, f"{overnight}&handled=false")] == ["lapsed", "missed"]
    between = period(night + 20 * MINUTE, night + 30 * MINUTE)
    assert (alerts(rig, between), len(alerts(rig, f"{between}&during=true"))) == ([], 4)
    listed = json_lines(rig.run("alerts", "--from", format_time(night + 30 * MINUTE)).stdout)
    assert {it["key"] for it in listed} & set(keys) == set(keys[:3])
    ever = get(rig.web, "/api/activity?from=0001-01-01&to=9999-12-31T23:59-23:00")["items"]
    assert sum(it["raised"].get("critical", 0) for it in ever) == len(alerts(rig, "rule=warm"))
    steps = get(rig.web, f"/api/activity?{period(night, night + HOUR)}&step_ms={2 * MINUTE}")
    assert [it["raised"] for it in steps["items"][:3]] == [{"critical": 2}, {"critical": 2}, {}]
    assert [it["key"] for it in alerts(rig, "q=" + quote("missed is  at 9.0 "))] == ["missed"]


def test_a_storm_is_searched_and_handled_at_once_and_an_unmute_says_what_it_lifts(rig):
    assert len(alerts(rig, "q=leeds+")) == len(alerts(rig, "label=site=Leeds&label=none=")) == 15
    for sort in ("time", "severity", "rule", "key"):
        assert alerts(rig, f"q=york&sort={sort}&limit=4") == alerts(rig, f"q=york&sort={sort}")
    york = [it["id"] for it in alerts(rig, "q=york")]
    assert call(rig.web, "/api/acks", "POST", {"ids": [*york, "nothing"], "by": "ana"})[0] == 404
    assert alerts(rig, "q=york&handled=true") == []
    assert post(rig, "/api/acks", filter={"label": "site=Leeds"}, by="ana")["total"] == 15
    batch = post(rig, "/api/mutes/batch", ids=york[:5], by="ana", until="1h")
    assert batch["total"] == 5
    states = get(rig.web, "/api/alerts?group=label:site")["group_states"]
    assert (states["Leeds"], states["York"]) == (["critical", 0], ["critical", 10])

    scope = {"labels": {"site": "York"}, "until": "1h"}
    assert post(rig, "/api/mutes/preview", by="", **scope)["covers"] == 15
    planned = post(rig, "/api/mutes", by="bob", **scope, **{"from": "2h"})
    assert post(rig, path("mutes", planned["id"], "preview"))["lifts"] == 0
    reach = post(rig, path("mutes", post(rig, "/api/mutes", by="bob", **scope)["id"], "preview"))
    assert (reach["covers"], reach["lifts"]) == (15, 10)
    assert [it["id"] for it in reach["items"]] == york[5:]

    storm = [it["id"] for it in batch["items"]]
    assert post(rig, "/api/unmutes/preview", ids=storm)["lifts"] == 0
    both = [*storm, reach["mute"]["id"], "mute-that-has-ended"]
    assert post(rig, "/api/unmutes/preview", ids=both)["lifts"] == 15
    assert post(rig, "/api/unmutes", ids=both, by="cy")["total"] == 6
    assert alerts(rig, "label=site=York&handled=true") == []


def test_dead_letters_say_who_sent_what_and_why(rig):
    rig.send("garbage 1", "garbage 22", line(None))
    page = wait_for(lambda: (it := get(rig.web, "/api/dead"))["letters"] >= 4 and it)
    by_feed = {cause["feed"]: cause for cause in page["items"]}
    [sender] = by_feed[None]["devices"]
    assert (sender["device"], sender["edge"], sender["count"]) == ("127.0.0.1", "depot", 2)
    assert [it["text"] for it in sender["letters"]] == ["garbage 22", "garbage 1"]
    assert "JSON" in by_feed[None]["reason"]
    assert "key" in by_feed["van"]["reason"]
    assert get(rig.web, "/api/dead?q=json")["letters"] == 2
    assert get(rig.web, f"/api/dead?to={format_time(START)}")["items"] == []


def test_a_key_too_long_for_a_url_can_be_asked_for(rig):
    rig.send(line(LONG_KEY))
    for view in (("devices", "van"), ("readings", "van"), ("windows", "hourly")):
        target = path(*view, LONG_KEY).encode()
        wait_for(lambda t=target: LONG_KEY in str(call(rig.web, "/api/get", "POST", t)[1]))
    assert call(rig.web, "/api/get", "POST", b"/metrics")[0] == 400


def test_current_windows_come_before_old_ones_and_a_retired_key_goes(rig):
    def listed():
        target = "/api/windows/hourly?latest=true&q=w-&state=closed&sort=values.top&order=desc"
        return [(it["key"], it.get("old")) for it in get(rig.web, target)["items"]]

    rig.send(*(line("w-old", 7, ts) for ts in (START, START + 2 * HOUR)))
    now = now_ms()  # The hour may have turned since NOW.
    rig.send(*(line("w-new", 2, ts) for ts in (now - HOUR, now)))
    wait_for(lambda: listed() == [("w-new", None), ("w-old", True)])
    assert rig.run("retire", "w-old").returncode == 0
    wait_for(lambda: listed() == [("w-new", None)])
    assert get(rig.web, "/api/windows/hourly/w-old")["items"]


def test_after_an_edit_the_past_has_its_new_name_and_a_page_can_tell(rig):
    def fingerprint():
        with urllib.request.urlopen(f"http://{rig.web}/api/pipeline") as reply:
            return reply.headers["Headwater-Config"]

    before, old_process = fingerprint(), children(rig)
    rig.config.write_text(rig.config.read_text().replace("hourly:", "by_hour:"))
    wait_for(lambda: fingerprint() != before and is_ready(rig.web))
    assert not survivors(old_process)
    assert {it["rule"] for it in walk(rig.web, "/api/windows/by_hour/log?limit=40")} == {"by_hour"}
    assert get(rig.web, "/api/windows/by_hour/log")["total"] == 31


def test_the_views_process_is_started_again_and_never_outlives_its_worker(rig):
    [first] = children(rig)
    first.kill()
    wait_for(lambda: not survivors([first]))
    assert is_ready(rig.web)
    assert len(walk(rig.web, "/api/readings/van/log?limit=5000")) == 31 * 60

    [second] = children(rig)
    psutil.Process(rig.worker.pid).kill()
    wait_for(lambda: not survivors([second]))
    rig.worker.kill()
    rig.worker.start()
    wait_for(lambda: children(rig), "the store to go on with no request")
