"""Topics, keys, types and paces, and a device's text in what `init` writes."""

import json

import pytest

from app.starter import sample as limits
from app.starter.sample import Sample
from feeds.infer.pace import silence_limit
from models.mqtt_filters import intersection, without_overlaps
from models.readings import Meta
from tests.app.starter.written import EPOCH, at, headwater, heard

TEMP, DOOR = {"temp": 4, "humidity": 50}, {"open": True}


@pytest.mark.parametrize(
    ("sent", "patterns"),
    [
        ({"fridges/a": TEMP, "fridges/b": TEMP}, ["fridges/{device}"]),
        ({"sensors/kitchen": TEMP, "sensors/porch": DOOR}, ["sensors/{device}"]),
        ({"plant/weather": TEMP, "plant/gate": DOOR}, ["plant/gate", "plant/weather"]),
        ({"acme/north/boiler": TEMP, "acme/south/chiller": TEMP}, ["acme/{site}/{device}"]),
        (
            {"d/x/telemetry": TEMP, "d/x/status": DOOR},
            ["d/{device}/status", "d/{device}/telemetry"],
        ),
        ({"hall/state": TEMP, "attic/state": TEMP}, ["{device}/state"]),
        (
            {"home/hall/temp": "4", "home/hall/hum": "50"},
            ["home/{device}/hum", "home/{device}/temp"],
        ),
        ({"temperature/hall": "4", "temperature/attic": "9"}, ["temperature/{device}"]),
        ({"hall/temp": "4", "attic/temp": "9"}, ["{device}/temp"]),
        ({"line/plc-1/ai0": "4", "line/plc-2/ai0": "9"}, ["line/{device}/ai0"]),
        ({"wire/28-00000a1b": "4", "wire/28-00000c2d": "9"}, ["wire/{device}"]),
        (
            {"homie/hall/probe/temp": "4", "homie/hall/$state": "ready"},
            ["homie/{device}/probe/temp"],
        ),
        ({"temperature": "4"}, ["temperature"]),
    ],
)
def test_topics_become_patterns(init, sent, patterns):
    written = init([heard(0, topic, payload) for topic, payload in sent.items()])
    assert [feed["match"] for feed in written.feeds.values() if "match" in feed] == patterns
    assert "dead letter" not in written.doubts


def test_each_topic_is_read_by_one_feed_and_the_rest_are_ignored(init):
    sent = {"s/a1": TEMP, "s/a2": TEMP, "s/config": DOOR, "s/a-3": "4.5", "s/a1/x": DOOR}
    written = init([heard(0, topic, payload) for topic, payload in sent.items()])
    assert sorted(key for key, _ in written.readings()) == ["a-3", "a1", "a1", "a2"]
    assert "dead letter" not in written.doubts


def test_very_many_bare_values_are_one_feed(init):
    written = init([heard(0, f"plant/plc-1/tag{n}", str(n)) for n in range(60)])
    assert written.readings("number")[59] == ("plant/plc-1/tag59", at(0), 59)
    assert "each topic is a key" in written.doubts


@pytest.mark.parametrize(
    ("topic", "row", "keys"),
    [
        ("all", lambda n: {"msg_id": n, "deviceId": "ab"[n % 2]}, {"a", "b"}),
        ("all", lambda n: {"id": n, "sensor": "ab"[n % 2]}, {"a", "b"}),
        ("all", lambda n: {"id": 7, "mac": "ab"[n % 2]}, {"a", "b"}),
        ("all", lambda n: {"room": "ab"[n % 2], "ts": EPOCH + n // 2}, {"a", "b"}),
        ("all", lambda n: {"state": "ab"[n % 2], "ts": EPOCH + n}, {"all"}),
        ("gw/gw-1", lambda n: {"mac": "ab"[n % 2]}, {"gw-1/a", "gw-1/b"}),
        ("d/p-1", lambda n: {"id": f"{n * 7919 % 101:x}z"}, {"p-1"}),
        ("d/p-1", lambda n: {"device": "another name"}, {"p-1"}),
    ],
)
def test_keys(init, topic, row, keys):
    written = init([heard(n, topic, row(n) | {"temp": 4}) for n in range(8)])
    assert {key for key, _ in written.readings()} == keys


def test_types_leave_room_for_later_values(init, folder):
    message = {
        "temp": 4,
        "seq": 1,
        "relay": "ON",
        "mode": "off",
        "lux": "n/a",
        "password": "hunter2",
    }
    written = init([heard(0, "t/a1", message), heard(9, "t/a1", message | {"lux": "3"})])
    assert written.feed["fields"] == {
        "temp": "float",
        "seq": "int",
        "relay": "bool",
        "mode": "str",
        "lux": {"type": "float", "missing": ["n/a"]},
    }
    assert not any("hunter2" in file.read_text() for file in folder.glob("headwater.*"))


@pytest.mark.parametrize(
    ("times", "limit", "doubt"),
    [
        ({"a": range(0, 60, 1)}, "30s", None),
        ({"a": [0, 60.2, 119.9, 180.4], "b": [0, 20, 40, 60, 80]}, "3m", None),
        ({"a": [0, 0.1, 60, 60.1, 120, 120.1]}, "3m", None),
        ({"a": [0, 60, 120, 180, 240, 3000, 3060]}, "3m", None),
        ({"a": [5, 45], "b": [30]}, "2m", "just two reports"),
        ({"a": [0, 2, 40, 41, 59]}, "1h", "unevenly"),
        ({"a": range(0, 60, 5), "b": [30]}, "1h", "'b' reported only once"),
        ({"a": [3], "b": [30]}, "1h", "No device reported twice"),
    ],
)
def test_silence_is_fitted_to_the_slowest_device(init, times, limit, doubt):
    lines = [heard(time, f"sensors/{key}", TEMP) for key, each in times.items() for time in each]
    written = init(sorted(lines, key=lambda line: line["received"]))
    assert written.limits == {"sensors": limit}
    assert doubt in written.doubts if doubt else "_silent" not in written.doubts


@pytest.mark.parametrize(
    "text",
    [
        "${HOME}",
        "$${X}",
        "a\nrules: {x: 1}",
        "a: b #c",
        "\x1b[2J\u2028\x85",
        "{a}*?",
        "!a",
        "'\"\\",
        "né 🌡",
        "~",
    ],
)
def test_a_devices_text_stays_text(init, text):
    lines = [heard(0, f"top/x{text.replace('#', '')}", {text: 4.5, "note": text})]
    written = init(lines)
    ((name, spec), _) = written.feed["fields"].items()
    assert [row[2:] for row in written.readings(name, "note")] == [(4.5, text)]
    assert list(written.config) == ["sources", "feeds", "rules"] and spec
    assert all(line.isprintable() for line in (written.text + written.output).split("\n"))


def test_a_field_that_no_path_reaches_is_named(init):
    written = init(
        [heard(0, "t/a1", {"air": {"pm2.5": {"mean": 4}, "pm10": 5}, "wave": list(range(50))})]
    )
    assert "'air.pm2.5', 'wave.8'" in written.doubts


def test_files_that_follow_one_another_are_one_device(init):
    days = {f"logs/day{n}.csv": f"ts,temp\n{at(n * 60)},4\n" for n in (1, 2)}
    written = init(days | {"logs/other.csv": f"ts,door,id\n{at(0)},1,a\n"})
    assert [it["path"] for it in written.config["sources"].values()] == [
        "logs/day*.csv",
        "logs/other.csv",
    ]
    assert "key" not in written.feeds["readings"] and "one device's" in written.doubts


def test_nothing_is_overwritten_unasked(folder):
    (folder / "a.json").write_text(json.dumps(TEMP))
    for name in ("site.yaml", "site.test.yaml"):
        (folder / name).write_text("mine")
        result = headwater("init", "a.json", "-o", "site.yaml")
        assert (result.exit_code, (folder / name).read_text()) == (2, "mine")
        assert f"{name} exists; pass --force" in result.stderr
        (folder / name).unlink()
    assert headwater("init", "a.json", "-o", "conf/site.yaml").exit_code == 0
    assert str(folder / "a.json") in (folder / "conf/site.yaml").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("none.csv", "cannot read none.csv"),
        ("empty", "empty is empty"),
        ("broken.json", "broken.json cannot be read as json"),
        ("localhost:1883", "write mqtt://localhost:1883"),
        ("http://127.0.0.1/x", "only an MQTT broker"),
        ("amqp://127.0.0.1", "not a URL that we can use"),
        ("mqtt://127.0.0.1 empty", "one broker's URL, or else files"),
        ("mqtt://127.0.0.1 --topic a/#/b", "not an MQTT topic filter"),
        ("mqtt://127.0.0.1 --topic $share/g/a", "would take messages from its group"),
        ("empty --for 1m", "are for a broker"),
        ("empty --zone Europe/Berln", "did you mean 'Europe/Berlin'"),
    ],
)
def test_wrong_usage(folder, arguments, message):
    (folder / "empty").touch()
    (folder / "broken.json").write_text('{"a": ')
    result = headwater("init", *arguments.split())
    assert (result.exit_code, (folder / "headwater.yaml").exists()) == (2, False)
    assert message in result.stderr


def test_a_flood_leaves_room_for_slow_topics_and_is_bounded():
    sample = Sample()

    def add(topic, payload=b"1"):
        sample.add((payload, Meta("", "", 1, 1, topic=topic)))

    for _ in range(2 * limits.MAX_MESSAGES):
        add("busy")
    add("slow")
    add("zigbee2mqtt/bridge/info", b"network key")
    assert [payload for payload, _ in sample.messages[-2:]] == [b"1", b""]
    add("large", bytes(limits.MAX_PAYLOAD + 1))
    for number in range(2 * limits.MAX_TOPICS):
        add(f"wide/{number}", bytes(20_000))
    assert sum(len(it) for it, _ in sample.messages) < limits.MAX_BYTES + limits.MAX_PAYLOAD
    assert [note.text[:15] for note in sample.notes()] == ["Left out, as ov", "The sample was "]


def test_filters_meet_and_merge():
    assert intersection("a/+/c", "a/b/#") == "a/b/c"
    assert intersection("a/#", "a") == "a"
    assert [intersection(*it) for it in [("a/+", "a"), ("#", "$SYS/a"), ("a/b", "+/c")]] == [
        None
    ] * 3
    assert without_overlaps(["a/+/c", "x", "a/b/+", "x/#"]) == ["a/+/+", "x/#"]


def test_one_odd_row_changes_neither_a_type_nor_the_key(init):
    rows = [
        f"{at(n)},{id_},{temp},"
        for n, (id_, temp) in enumerate([("a", 4), ("b", "ERR"), ("", 5), ("a", 6)])
    ]
    written = init({"log.csv": "\n".join(["ts,id,temp,", *rows])})
    assert (written.feed["key"], written.feed["fields"]) == (
        "id",
        {"ts": "time", "id": "str", "temp": "float"},
    )
    assert "1 of 3 readings had the flag invalid:temp" in written.doubts
    assert "1 dead letter" in written.doubts


def test_a_flurry_in_a_quiet_minute_is_no_pace():
    heard_ = {"door": {"t": [1000, 2000, 3000]}}
    assert silence_limit(heard_, 999_000, 4000)[0] == 30_000
    limit, note = silence_limit(heard_, 999_000, 60_000)
    assert (limit, note.unsure) == (999_000, True)


def test_one_device_on_one_topic_is_held_too(init):
    written = init([heard(n, "boiler", it) for n, it in enumerate([{"flow": 40}, {"lit": True}])])
    assert written.readings("flow", "lit")[-1] == ("boiler", at(1), 40, True)


def test_a_senders_own_index_is_not_held(init):
    written = init([heard(n, "t/a1", it) for n, it in enumerate([{"index": 4}, {"lit": True}])])
    assert written.feed["hold"] is True and written.readings("index")[0][2] == 4
