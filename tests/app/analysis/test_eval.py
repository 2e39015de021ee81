import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from models.times import format_time
from tests.support.patterns import EVENT_FIELDS, conformance_cases, multiset

T0 = 1_767_225_600_000
CONFIG = """
    sources:
      net: {type: tcp, listen: "${UNSET_ADDRESS}"}
    lookups:
      limits: {file: limits.csv, key: id, fields: {max: float}}
    feeds:
      fridge:
        from: net
        format: json
        key: id
        time: ts
        fields: {id: str, temp: float}
        enrich:
          limit: {lookup: limits, by: id}
          room: {latest: room, by: id, max_age: 1h}
      room: {from: net, format: json, key: id, time: ts, fields: {id: str, heat: float}}
    rules:
"""
WARM = "      warm: {from: fridge, when: temp > limit.max, for: 5m}"


def at(minutes):
    return format_time(T0 + minutes * 60_000)


def fridge(minutes, temp=5, id="a"):
    return {"id": id, "ts": at(minutes), "temp": temp}


@pytest.fixture
def evaluate(write, headwater):
    write("limits.csv", "id,max\na,8\nb,8\n")

    def run(rules, arguments, **files):
        write("site.yaml", CONFIG + rules)
        for name, content in files.items():
            write(name, content)
        return headwater(f"eval -c site.yaml {arguments}")

    return run


def brief(result, *names):
    return [tuple(each.get(name) for name in names) for each in result.objects]


def test_a_pending_condition_runs_on_to_until_inclusive(evaluate):
    assert evaluate(WARM, "fridge=f", f=[fridge(0, 9)]).objects == []
    result = evaluate(WARM, f"fridge=f --until {at(5)}")
    assert brief(result, "state", "since", "time") == [("firing", at(0), at(5))]
    assert result.exit_code == 0


def test_until_is_by_default_the_newest_stamp_of_any_key(evaluate):
    result = evaluate(WARM, "fridge=f", f=[fridge(6, id="b"), fridge(0, 9)])
    assert brief(result, "key", "time") == [("a", at(5))]


def test_the_wall_clock_leaves_no_mark_on_the_output(evaluate):
    result = evaluate(WARM, "fridge=f", f=[fridge(0, 9), fridge(6, 9)])
    assert brief(result, "delay_ms") == [(0,)]


def test_files_merge_by_next_stamp_and_each_keeps_its_order(evaluate):
    one, two = [fridge(0), fridge(4), fridge(1)], [fridge(2), fridge(5)]
    result = evaluate(WARM, "fridge=one two --readings", one=one, two=two)
    times = [(kind, at(n)) for kind, n in zip("rrrrlr", (0, 2, 4, 1, 1, 5), strict=True)]
    assert [(kind[0], time) for kind, time in brief(result, "type", "time")] == times


def test_reference_feeds_load_first_wherever_they_are_named(evaluate):
    rooms = [{"id": "a", "ts": at(n), "heat": heat} for n, heat in ((9, 30), (1, 21))]
    rule = "      hot: {from: room, when: heat > 25}"
    result = evaluate(rule, "fridge=f room=r --readings", f=[fridge(0), fridge(2)], r=rooms)
    found = [each["data"]["room"] for each in result.objects if each.get("feed") == "fridge"]
    assert [room and room["heat"] for room in found] == [None, 21]
    assert brief(result, "rule", "state").count(("hot", "firing")) == 1


def test_the_last_window_closes(evaluate):
    rule = "      stats: {from: fridge, window: {tumbling: 1h}, compute: {n: count()}}"
    result = evaluate(rule, "fridge=f", f=[fridge(0), fridge(1)])
    assert brief(result, "type", "end", "values") == [("window", at(60), {"n": 2})]


def test_a_key_that_is_expected_and_never_seen_is_silent_from_the_first_stamp(evaluate):
    rule = "      quiet: {from: fridge, silent_for: 2m, expect: limits}"
    result = evaluate(rule, "fridge=f", f=[fridge(n) for n in range(4)])
    assert brief(result, "key", "state", "time") == [("b", "firing", at(2))]


def test_clocks_are_checked_only_with_now(evaluate):
    lines = [fridge(60), {"id": "a"}]
    assert evaluate(WARM, "fridge=f --readings", f=lines).objects[0]["time"] == at(60)
    result = evaluate(WARM, f"fridge=f --readings --now {at(0)}")
    assert brief(result, "time") == [(at(0),), (at(0),)]
    assert "clock" in result.objects[0]["flags"]


def test_a_dead_letter_is_printed_stops_nothing_and_exits_with_1(evaluate):
    lines = f"{json.dumps(fridge(0, 9))}\nnot json\n{json.dumps(fridge(6, 9))}\n"
    result = evaluate(WARM, "fridge=f", f=lines)
    assert (result.exit_code, brief(result, "type")) == (1, [("dead",), ("alert",)])


def test_standard_input(evaluate, headwater):
    evaluate(WARM, "fridge=f", f="")
    result = headwater("eval -c site.yaml fridge=- --readings", input=json.dumps(fridge(0)))
    assert brief(result, "key") == [("a",)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("frige=f", "did you mean 'fridge'"),
        ("f", "as in fridge=f"),
        ("fridge=f fridge=absent", "cannot read absent"),
        ("fridge=f --until noon", "like 2026"),
    ],
)
def test_wrong_usage_exits_with_2_before_any_output(evaluate, arguments, message):
    result = evaluate(WARM, f"{arguments} --readings", f=[fridge(0)])
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_missing_lookup_is_an_error_and_not_an_empty_table(evaluate):
    Path("limits.csv").unlink()
    result = evaluate(WARM, "fridge=f", f=[fridge(0)])
    assert result.exit_code == 2
    assert "cannot load the lookup 'limits'" in result.stderr


def test_an_unreadable_stamp_makes_nothing_late_and_does_not_move_the_end(evaluate):
    garbled = fridge(0) | {"ts": "soon"}
    files = {
        "f": [fridge(0), garbled, fridge(1, 9), fridge(7, 9)],
        "g": [fridge(0, id="b"), fridge(4, id="b"), fridge(8, 5)],
    }
    rules = WARM + "\n      quiet: {from: fridge, silent_for: 1h}"
    assert brief(evaluate(rules, "fridge=f g", **files), "rule", "state", "time") == [
        ("warm", "firing", at(6)),
        ("warm", "resolved", at(8)),
    ]


@pytest.mark.parametrize(
    ("value", "outside"),
    [("zone.name", None), ("place", None), ("named", "road"), ("site.name", None)],
)
def test_leaving_a_zone_is_a_change_and_a_lost_fix_is_none(write, headwater, value, outside):
    circle = {"type": "Point", "coordinates": [0, 0]}
    depot = {"type": "Feature", "geometry": circle, "properties": {"name": "depot", "radius": 99}}
    write("zones.json", json.dumps(depot))
    write("sites.csv", "name\ndepot\n")
    write(
        "site.yaml",
        f"""
        sources: {{net: {{type: tcp, listen: "5005"}}}}
        lookups: {{zones: {{geojson: zones.json}}, sites: {{file: sites.csv, key: name}}}}
        feeds:
          fix:
            from: net
            time: ts
            fields: {{lat: float, lon: float}}
            enrich:
              zone: {{geofence: zones, at: [lat, lon]}}
              site: {{lookup: sites, by: zone.name}}
          truck:
            from: fix
            set: {{place: zone.name, named: "coalesce(place, 'road')"}}
            select: [zone, site, place, named]
        rules: {{moved: {{from: truck, changed: {value}}}}}
        """,
    )
    latitudes = [0, None, 0, 91, 0, 5, None, 5, 0]
    write("f", [{"ts": at(n), "lat": lat, "lon": 0} for n, lat in enumerate(latitudes)])
    assert brief(headwater("eval -c site.yaml fix=f"), "time", "values") == [
        (at(5), {"old": "depot", "new": outside}),
        (at(8), {"old": outside, "new": "depot"}),
    ]


def test_a_reference_that_goes_stale_is_no_change(evaluate):
    rooms = [{"id": "a", "ts": at(minutes), "heat": heat} for minutes, heat in ((0, 20), (99, 21))]
    files = {"r": rooms, "f": [fridge(1), fridge(90), fridge(100)]}
    result = evaluate(
        "      heated: {from: fridge, changed: room.heat}", "room=r fridge=f", **files
    )
    assert brief(result, "time", "values") == [(at(100), {"old": 20, "new": 21})]


@pytest.mark.parametrize(
    "command", ["eval fridge=f --readings", "decode fridge f", "query 'FROM fridge' fridge=f"]
)
def test_a_web_service_is_asked(write, headwater, tmp_path, command):
    write("a", '{"town": "Leeds"}')
    write("f", [fridge(0)])
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,)).start()
        step = f"{{http: 'http://127.0.0.1:{web.server_port}/{{id}}', fields: {{town: str}}}}"
        write("site.yaml", CONFIG.replace("{lookup: limits, by: id}", step))
        try:
            result = headwater(f"{command} -c site.yaml")
        finally:
            web.shutdown()
    assert result.objects[0].get("data", result.objects[0])["limit"] == {"town": "Leeds"}


def test_what_it_prints_can_be_given_back_as_a_rule_test(write, headwater):
    config = CONFIG.replace("temp: float}", "temp: float, ts: time, photo: bytes}")
    write("site.yaml", config + WARM.replace("for: 5m", "labels: {photo: photo, at: ts}"))
    write("limits.csv", "id,max\na,8\n")
    write("f", [fridge(0, 9) | {"photo": "/wAB"}])
    reading, alert = headwater("eval -c site.yaml fridge=f --readings").objects
    Path("limits.csv").unlink()
    given = {"feed": "fridge", "key": "a", "time": reading["time"], "reading": reading["data"]}
    expected = {k: v for k, v in alert.items() if k not in ("type", "id", "delay_ms")}
    case = {"name": "incident", "input": [given], "alerts": [expected]}
    write("site.test.yaml", json.dumps({"tests": [case]}))
    assert headwater("test -c site.yaml").objects[0]["differences"] == []


def test_every_pattern_conformance_case_through_the_whole_pipeline(write, headwater):
    cases = {f"case{n}": case for n, case in enumerate(conformance_cases())}
    fields = EVENT_FIELDS | {"case": "str"}
    feed = {"from": "net", "format": "json", "key": "id", "time": "t", "fields": fields}
    found = {name: [] for name in cases}
    for first in range(0, len(cases), 100):
        some = dict(list(cases.items())[first : first + 100])
        rules = {n: {"from": "e", "where": f"case == '{n}'", **c["rule"]} for n, c in some.items()}
        sources = {"net": {"type": "tcp", "listen": "127.0.0.1:0"}}
        write("site.yaml", json.dumps({"sources": sources, "feeds": {"e": feed}, "rules": rules}))
        write("f", [event | {"case": n} for n, case in some.items() for event in case["events"]])
        alerts = headwater("eval -c site.yaml e=f").objects
        assert len({alert["id"] for alert in alerts}) == len(alerts)
        for alert in alerts:
            steps = {step: [data["n"] for data in taken] for step, taken in alert["steps"].items()}
            found[alert["rule"]].append({"key": alert["key"], "steps": steps})
    assert [c["id"] for n, c in cases.items() if multiset(found[n]) != multiset(c["matches"])] == []


def test_output_is_in_order_of_time_across_rules_and_keys(evaluate):
    rules = f"""{WARM.removesuffix("}")}, stale_after: false}}
      quiet: {{from: fridge, silent_for: 3m}}
      stats: {{from: fridge, window: {{tumbling: 4m}}}}"""
    lines = [fridge(0, 9, id="b"), *(fridge(n, 9 if n > 1 else 5) for n in range(9))]
    found = evaluate(rules, "fridge=f", f=lines).objects
    assert [(each["rule"], each["key"], each.get("time") or each["end"]) for each in found] == [
        ("quiet", "b", at(3)),
        ("stats", "a", at(4)),
        ("stats", "b", at(4)),
        ("warm", "b", at(5)),
        ("warm", "a", at(7)),
        ("stats", "a", at(8)),
        ("stats", "a", at(12)),
    ]


def test_values_that_cannot_be_read_are_counted(evaluate):
    result = evaluate(WARM, "fridge=f", f=[fridge(0, "9 C"), fridge(6, "9 C")])
    assert (result.exit_code, result.objects) == (0, [])
    assert "2 readings with the flag invalid:temp" in result.stderr
