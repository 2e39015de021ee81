"""Berlin repeats 02:00 to 03:00 on 2026-10-25, and skips it on 2026-03-29."""

import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from models.times import format_time, parse_time, to_ms
from tests.support.processes import json_lines, write_yaml
from tests.support.routing import Routing

BERLIN = ZoneInfo("Europe/Berlin")
MIDNIGHT = datetime(2026, 10, 25, tzinfo=UTC)
NEXT_WEEK = parse_time("2026-11-01")
FEED = """
    feeds:
      log:
        from: [inbox, line]
        key: id
        time: {field: ts, zone: Europe/Berlin}
        fields: {id: str, at: {type: time, zone: Europe/Berlin}}
"""


def instants(first, last, every):
    return [MIDNIGHT + timedelta(minutes=m) for m in range(first, last + 1, every)]


def local(moment):
    return moment.astimezone(BERLIN).strftime("%Y-%m-%dT%H:%M:%S")


def upload(routing, moments, received, ids="a"):
    """The times that the readings get. Their `time` field must agree."""
    rows = [{"id": id_, "ts": local(m), "at": local(m)} for m in moments for id_ in ids]
    readings = routing.send(rows, received=received, ingested=received).readings
    assert [(to_ms(each.data["at"]), each.flags) for each in readings] == [
        (each.time, ()) for each in readings
    ]
    return [each.time for each in readings]


def test_s3_the_alert_of_the_second_pass_fires(processes, tmp_path):
    lines = [
        {
            "topic": "tele/chiller-1/SENSOR",
            "payload": {"Time": local(moment), "DS18B20": {"Temperature": temp}},
            "received": format_time(to_ms(moment) + 1000),
        }
        for moment, temp in zip(instants(0, 140, 20), [4, 4, 4, 12, 12, 4, 4, 4], strict=True)
    ]
    (tmp_path / "capture.jsonl").write_text("\n".join(map(json.dumps, lines)))
    config = """
        sources: {broker: {type: mqtt, url: "mqtt://127.0.0.1:1", topics: ["tele/#"]}}
        feeds:
          chiller:
            from: broker
            time: {field: Time, zone: Europe/Berlin}
            fields: {temp: {type: float, from: DS18B20.Temperature}}
        rules:
          warm: {from: chiller, when: temp > 8, for: 10m}
          hourly: {from: chiller, window: {tumbling: 1h}}
    """
    file = write_yaml(tmp_path / "headwater.yaml", config)
    outputs = json_lines(
        processes.run("eval", "--json", "chiller=capture.jsonl", config=file).stdout
    )
    alerts = [(each["state"], each["time"][11:16]) for each in outputs if each["type"] == "alert"]
    assert alerts == [("firing", "01:10"), ("resolved", "01:40")]
    assert [each["values"]["count"] for each in outputs if each["type"] == "window"] == [3, 3, 2]


@pytest.mark.parametrize("every", [1, 20, 30, 45, 60])
@pytest.mark.parametrize("ids", ["a", "ab", "aa"])
@pytest.mark.parametrize("order", [1, -1])
def test_s3_the_order_of_a_files_rows_picks_the_pass(every, ids, order):
    routing, moments = Routing(FEED), instants(-180, 300, every)[::order]
    for _ in range(2):
        assert upload(routing, moments, NEXT_WEEK, ids) == [to_ms(m) for m in moments for _ in ids]


@pytest.mark.parametrize("minutes", [[80], [10, 80], [-20, 20, 100], [0, 60], [50, 55, 115, 116]])
@pytest.mark.parametrize("delay", [-20_000, 1_000, 240_000])
def test_s3_the_receipt_picks_the_pass_of_a_live_reading(minutes, delay):
    routing = Routing(FEED)
    for moment in (MIDNIGHT + timedelta(minutes=m) for m in minutes):
        assert upload(routing, [moment], to_ms(moment) + delay) == [to_ms(moment)]


@pytest.mark.parametrize("span", [15, 60, 90])
def test_s3_uploads_that_arrive_during_the_second_pass(span):
    routing = Routing(FEED)
    for start in range(-210, 180, span):
        moments = instants(start + 5, start + span, 5)
        assert upload(routing, moments, to_ms(moments[-1]) + 2000) == list(map(to_ms, moments))


def test_a_stamp_with_an_offset_is_in_no_doubt():
    at = parse_time("2026-10-25T01:20Z")
    reading = Routing(FEED).one(
        {"id": "a", "ts": "2026-10-25T02:20+02:00"}, received=at, ingested=at
    )
    assert format_time(reading.time) == "2026-10-25T00:20:00.000Z"


@pytest.mark.parametrize("true", ["2026-03-29T00:30Z", "2026-03-29T01:30Z"])
def test_s3_the_receipt_places_a_time_that_spring_skips(true):
    at = parse_time(true)
    reading = Routing(FEED).one({"id": "a", "ts": "2026-03-29T02:30"}, received=at, ingested=at)
    assert (reading.time, reading.flags) == (at, ())


def test_s3_the_second_pass_is_no_repeat_of_the_first():
    routing = Routing("""
        feeds:
          log: {from: line, time: {field: ts, zone: Europe/Berlin}, fields: {ts: str}, unique: ts}
    """)
    kept = [
        len(routing.send({"ts": local(m)}, received=to_ms(m), ingested=to_ms(m)).readings)
        for m in instants(20, 80, 60)
        for _ in range(2)
    ]
    assert kept == [1, 0, 1, 0]
