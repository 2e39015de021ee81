"""The formats of devices that people report, through the commands that need no server."""

import json
from base64 import b64encode

from click.testing import CliRunner

from app.cli import main
from tests.support import protobuf as pb
from tests.support.protobuf import metric, payload

SOURCES = """
sources:
  mq: {type: mqtt, url: "mqtt://127.0.0.1", topics: ["#"]}
  web: {type: http, listen: "127.0.0.1:5055", methods: [GET, POST]}
feeds:
"""
OVEN = "  oven: {from: mq, format: sparkplug, fields: {oven_temp: float}}\n"
TEN = 1_772_445_600  # 2026-03-02T10:00Z
BIRTH = payload(TEN * 1000, 0, metric("oven_temp", 7, pb.FLOAT, float_value=180.0))
DATA = payload(TEN * 1000 + 60_000, 1, metric(alias=7, float_value=251.5))


def line(kind, content):
    return {"topic": f"spBv1.0/mill/{kind}/node-1", "payload_base64": b64encode(content).decode()}


def shown(result, field):
    return [(each["key"], each["time"][11:16], each["data"][field]) for each in result.objects]


def test_f29_a_base_name_and_time_carry_over(write, headwater):
    write("c.yaml", SOURCES + "  silo: {from: mq, format: senml, where: name == 'temp'}")
    pack = [{"bn": "urn:dev:silo-1:", "bt": TEN, "n": "temp", "v": 4}]
    pack += [
        {"n": "temp", "t": 60, "v": 11},
        {"n": "temp", "t": 120, "v": 5},
        {"n": "batt", "v": 3},
    ]
    write("sent", [{"topic": "senml/silo-1", "payload": json.dumps(pack)}])
    assert shown(headwater("eval -c c.yaml --readings silo=sent"), "value") == [
        ("urn:dev:silo-1:", f"10:0{minute}", value) for minute, value in enumerate((4, 11, 5))
    ]


def test_senml_with_no_base_name_is_keyed_by_a_unique_name_or_else_its_topic(write, headwater):
    write("sent", [{"topic": "a/b", "payload": [{"n": "urn:dev:1", "v": 1}, {"n": "t", "v": 2}]}])
    found = headwater("decode --format senml sent").objects
    assert [each["key"] for each in found] == ["urn:dev:1", "a/b"]


def test_f30_data_has_only_the_alias_that_a_birth_gave(write, headwater):
    write("c.yaml", SOURCES + OVEN)
    write("sent", [line("NBIRTH", BIRTH), line("NDATA", DATA)])
    expected = [("mill/node-1", "10:00", 180.0), ("mill/node-1", "10:01", 251.5)]
    for command in ("eval -c c.yaml --readings oven=sent", "decode --format sparkplug sent"):
        assert shown(headwater(command), "oven_temp") == expected


def test_a_later_file_has_the_last_birth_of_an_earlier_one(write, headwater):
    write("c.yaml", SOURCES + OVEN)
    unnamed = line("NBIRTH", payload(TEN * 1000, 0))
    write("monday", [unnamed] * 2500 + [line("NBIRTH", BIRTH)])
    write("tuesday", [line("NDATA", DATA)])
    found = headwater("eval -c c.yaml --readings oven=monday tuesday").objects
    assert (len(found), found[-1]["data"]["oven_temp"]) == (2502, 251.5)


def test_a_rule_test_s_messages_meet_their_births_in_order_of_arrival(write):
    write("c.yaml", SOURCES + OVEN + "rules: {hot: {from: oven, when: oven_temp > 250}}")
    given = [line("NDATA", DATA) | {"at": "1m"}, line("NBIRTH", BIRTH)]
    case = {"name": "hot", "start": "2026-03-02T10:00Z", "alerts": [{"time": "1m"}]}
    write("c.test.yaml", [{"tests": [case | {"input": [{"feed": "oven"} | it for it in given]}]}])
    result = CliRunner().invoke(main, "test -c c.yaml")
    assert result.exit_code == 0, result.output


def test_f36_a_tracker_s_query(write, headwater):
    feed = (
        "  van: {from: web, format: form, key: id, time: timestamp, fields: {id: str, lat: float}}"
    )
    write("c.yaml", SOURCES + feed)
    write("sent", f"/?id=van-7&lat=10.5&lon=20.5&timestamp={TEN}")
    assert shown(headwater("decode -c c.yaml van sent"), "lat") == [("van-7", "10:00", 10.5)]


def test_a_bare_format_shows_the_fields_that_its_senders_add(write, headwater):
    write("lines", f"air,room=a temp=21.5,open=t {TEN}")
    (found,) = headwater("decode --format influx lines").objects
    added = {"room": "a", "temp": 21.5, "open": True}
    assert found["data"] == {"measurement": "air", "series": "air,room=a"} | added
    assert (found["key"], found["time"][11:16]) == ("air,room=a", "10:00")
    uplink = {"uplink_message": {"decoded_payload": {"temp": 4.5, "id": 3}}, "received_at": TEN}
    write("up", [{"end_device_ids": {"device_id": "probe-a"}} | uplink])
    assert shown(headwater("decode --format ttn up"), "temp") == [("probe-a", "10:00", 4.5)]
