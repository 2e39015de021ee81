from base64 import b64encode

import pytest
from click.testing import CliRunner

from app.cli import main

CONFIG = """
sources: {mq: {type: mqtt, url: "mqtt://127.0.0.1", topics: ["#"]}}
feeds:
  power: {from: mq, match: "{id}/power", key: id, format: value}
  relay: {from: mq, match: "{id}/relay", key: id, format: value, fields: {value: bool}}
rules:
  idle: {from: power, when: value < 5}
"""
AT = "2026-03-02T10:00:00.000Z"


def line(payload, topic="a/power"):
    if isinstance(payload, bytes):
        return {"topic": topic, "payload_base64": b64encode(payload).decode(), "received": AT}
    return {"topic": topic, "payload": payload, "received": AT}


@pytest.mark.parametrize(
    ("format_", "payload", "field", "value"),
    [
        ("value", "21.5", "value", 21.5),
        ("value", 21.5, "value", 21.5),
        ("value", b"open", "value", "open"),
        ("text", "door open", "line", "door open"),
        ("raw", b"\xff\xd8\x00", "size", 3),
        ("raw", bytes(2**21), "size", 2**21),
        ("json", b'{"t": 4}', "t", 4),
        ("csv", "t,u\n4,5", "t", 4),
    ],
    ids=lambda each: str(each)[:10],
)
def test_a_capture_works_with_every_format(write, headwater, format_, payload, field, value):
    write("capture.jsonl", [line(payload)])
    (reading,) = headwater(f"decode --format {format_} capture.jsonl").objects
    assert (reading["data"][field], reading["time"]) == (value, AT)


def test_each_feed_takes_its_own_topics_of_one_capture(write, headwater):
    write("c.yaml", CONFIG)
    write("all", [line("on", "a/relay"), line("412.5"), line(b"0.00")])
    found = headwater("eval -c c.yaml --readings power=all relay=all").objects
    values = [(each["feed"], each["data"]["value"]) for each in found if "data" in each]
    assert sorted(values) == [("power", 0.0), ("power", 412.5), ("relay", True)]
    assert [each["key"] for each in found if each["type"] == "alert"] == ["a"]


def test_a_match_that_fits_none_of_a_capture_is_told(write, headwater):
    write("c.yaml", CONFIG)
    write("all", [line("1", "shellies/a/power")] * 2)
    (dead,) = headwater("eval -c c.yaml power=all").objects
    assert dead["reason"].endswith("fits no topic of the capture, such as 'shellies/a/power'")


@pytest.mark.parametrize(
    ("damaged", "cause"),
    [
        ('{"topic": "a", "payload_base64": "?!"}', "not base64"),
        ('{"topic": "a", "payload": "2", "received": "noon"}', "not a time"),
        ('{"topic": "a", "pay', "truncated"),
        ('{"topic": "a"}', "either `payload` or"),
    ],
)
def test_a_damaged_line_is_a_dead_letter_and_never_a_message(write, headwater, damaged, cause):
    good = '{"topic": "a", "payload": "1"}'
    write("capture", f"{good}\n{damaged}\n{good}\n")
    *readings, dead = headwater("decode --format text capture").objects
    assert [each["data"]["line"] for each in readings] == ["1", "1"]
    assert dead["reason"].startswith("line 2: ") and cause in dead["reason"]


@pytest.mark.parametrize("wrap", [lambda sent: sent, line], ids=["bare", "captured"])
def test_a_device_may_itself_send_a_topic_and_a_payload(write, headwater, wrap):
    fields = "{t: {type: int, from: payload.t}}"
    write("c.yaml", CONFIG.replace("rules:", f"  own: {{from: mq, fields: {fields}}}\nrules:"))
    write("sent", [wrap({"topic": "x", "payload": {"t": 4}})])
    assert [each["data"] for each in headwater("decode -c c.yaml own sent").objects] == [{"t": 4}]


def test_a_rule_test_takes_base64_and_bare_values(write):
    write("c.yaml", CONFIG)
    test = """
    tests:
      - name: idle
        input:
          - {feed: power, topic: a/power, payload_base64: MC4wMA==}
          - {feed: power, topic: a/power, at: 1m, message: 412.5}
        alerts: [{state: firing, time: 0s}, {state: resolved, time: 1m}]
    """
    write("c.test.yaml", test)
    assert CliRunner().invoke(main, "test -c c.yaml").exit_code == 0
    write("c.test.yaml", test.replace("MC4wMA==", "MC4?"))
    assert "is not base64" in CliRunner().invoke(main, "test -c c.yaml").output
