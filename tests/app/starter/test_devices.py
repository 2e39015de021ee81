"""`init` on the messages of real makes of device."""

import json
from datetime import UTC, datetime
from pathlib import Path

import cbor2
import msgspec
import pytest

from tests.app.starter.written import EPOCH, START, at, headwater, heard
from tests.support.protobuf import FLOAT, metric, payload


def local(seconds, hours=0):
    return datetime.fromtimestamp(EPOCH + seconds + hours * 3600, UTC).strftime("%Y-%m-%dT%H:%M:%S")


def test_f21_uplinks_of_the_things_stack(init):
    def uplink(minute):
        message = {"decoded_payload": {"soil": 31}, "rx_metadata": [{"rssi": -110}, {"rssi": -85}]}
        ids = {"end_device_ids": {"device_id": "bed-3"}, "received_at": at(minute * 60)}
        return heard(
            minute * 60 + 1, "v3/farm@ttn/devices/bed-3/up", ids | {"uplink_message": message}
        )

    join = heard(5, "v3/farm@ttn/devices/bed-3/join", {"end_device_ids": {"device_id": "bed-3"}})
    written = init([uplink(0), join, uplink(20), uplink(40)])
    assert (written.feed["format"], written.limits) == ("ttn", {"ttn": "1h"})
    assert written.readings("soil", "rssi") == [("bed-3", at(s), 31, -85) for s in (0, 1200, 2400)]


def test_f22_uplinks_that_nobody_decoded_are_pointed_out(init):
    uplink = {"time": at(0), "deviceInfo": {"deviceName": "frost"}, "fPort": 85, "data": "A2cKAA=="}
    written = init([heard(2, "application/7/device/00aa/event/up", uplink)])
    assert (written.feed["format"], written.readings()) == ("chirpstack", [("frost", at(0))])
    assert "unpack(" in written.doubts


def test_f23_local_stamps_through_the_night_that_the_clocks_go_back(init):
    night = (datetime(2026, 10, 25, tzinfo=UTC).timestamp()) - EPOCH
    times = [night + minutes * 60 for minutes in range(0, 150, 30)]
    lines = [
        heard(
            time + 1,
            "tele/chiller/SENSOR",
            {"Time": local(time, hours), "DS18B20": {"Temperature": 4}},
        )
        for time, hours in zip(times, [2, 2, 1, 1, 1], strict=True)
    ]
    written = init(lines)
    assert written.readings() == [("chiller", at(time)) for time in times]
    assert "Europe/Berlin fits, but others may too" in written.doubts


def test_f24_one_value_a_topic_is_joined_by_device(init):
    sent = [(0, "", "on"), (1, "/power", "400"), (31, "/power", "0.00"), (61, "/power", "0")]
    written = init([heard(s, f"shellies/well/relay/0{end}", value) for s, end, value in sent])
    assert written.readings("relay_0", "relay_0_power", feed="shelly") == [
        ("well", at(0), True, None),
        ("well", at(1), True, 400),
        ("well", at(31), True, 0),
        ("well", at(61), True, 0),
    ]
    assert written.limits == {"shelly": "2m"}


@pytest.mark.parametrize("topic", ["well-2/events/rpc", "site/updates"])
def test_f25_devices_that_send_only_what_changed_are_held(init, topic):
    def status(seconds, **changed):
        params = {"ts": EPOCH + seconds + 0.25, "switch:0": {"id": 0, **changed}}
        return heard(
            seconds + 1, topic, {"src": "well-2", "method": "NotifyStatus", "params": params}
        )

    written = init([status(0, output=True), status(5, apower=300), status(9, output=False)])
    assert written.readings("switch_0_output", "switch_0_apower") == [
        ("well-2", at(0.25), True, None),
        ("well-2", at(5.25), True, 300),
        ("well-2", at(9.25), False, 300),
    ]


def test_a_field_that_comes_now_and_then_is_not_held(init):
    extra = [{}, {"alarm": True, "code": 3}, {}, {}]
    written = init([heard(n * 10, "t/a1", {"temp": 4} | more) for n, more in enumerate(extra)])
    assert "hold" not in written.feed


@pytest.mark.parametrize("base", ["zigbee2mqtt", "z2m"])
def test_f26_zigbee2mqtt(init, base):
    written = init(
        [
            heard(0, f"{base}/bridge/info", {"config": {"network_key": [1, 2]}}, retained=True),
            heard(0, f"{base}/shed", {"temperature": 7, "linkquality": 80}),
            heard(1, f"{base}/barn/loft", {"contact": True, "linkquality": 60}),
            heard(2, f"{base}/shed/set", "ON"),
            heard(3, f"{base}/barn/loft/action", "single"),
            heard(60, f"{base}/shed/availability", {"state": "offline"}),
            heard(61, f"{base}/barn/loft/availability", "offline"),
            heard(90, f"{base}/shed/availability", {"state": "online"}),
        ]
    )
    assert written.readings("temperature", feed="zigbee") == [
        ("shed", at(0), 7),
        ("barn/loft", at(1), None),
    ]
    alerts = [(it["key"], it["state"], it["time"]) for it in written.outputs() if "state" in it]
    assert alerts == [
        ("shed", "firing", at(60)),
        ("barn/loft", "firing", at(61)),
        ("shed", "resolved", at(90)),
    ]
    assert ("dead letter" in written.doubts, written.limits) == (False, {"zigbee": "25h"})


def test_f27_names_as_keys(init):
    def row(seconds, temp):
        return {"ts": START + seconds * 1000, "values": {"temp": temp}}

    batch = {"Tank A": [row(0, 4), row(60, 9.5)], "Tank B": [row(0, 5)]}
    written = init([heard(61, "v1/gateway/telemetry", batch)])
    assert sorted(written.readings("temp")) == [
        ("Tank A", at(0), 4),
        ("Tank A", at(60), 9.5),
        ("Tank B", at(0), 5),
    ]


@pytest.mark.parametrize(
    "message",
    [
        {"id": "fan", "timestamps": [START, START + 10_000], "amps": [1, 7.5]},
        {"id": "fan", "data": {"time": [at(0), at(10)], "amps": [1, 7.5]}},
        {"id": "fan", "readings": [{"t": EPOCH, "amps": 1}, {"t": EPOCH + 10, "amps": 7.5}]},
        {
            "sent": at(11),
            "data": {
                "rows": [{"id": "fan", "ts": at(s), "amps": a} for s, a in [(0, 1), (10, 7.5)]]
            },
        },
        {"id": "fan", "start": EPOCH, "interval": 10, "amps": [1, 7.5]},
        {"id": "fan", "t0": START, "interval_ms": 10_000, "amps": [1, 7.5]},
    ],
)
def test_f28_many_readings_in_a_message(init, message):
    written = init({"batch.json": json.dumps(message)})
    assert written.readings("amps") == [("fan", at(0), 1), ("fan", at(10), 7.5)]


@pytest.mark.parametrize(
    ("message", "field"),
    [
        ({"unit": "A", "data": [[EPOCH, 1], [EPOCH + 10, 7.5]]}, "field_1"),
        ({at(0): {"amps": 1}, at(10): {"amps": 7.5}}, "amps"),
        (
            {
                "timestamp": at(11),
                "values": [{"t": START, "v": 1}, {"t": START + 10_000, "v": 7.5}],
            },
            "v",
        ),
    ],
)
def test_batches_whose_stamps_are_cells_names_or_the_inner_of_two(init, message, field):
    written = init([heard(11, "fans/f-1", message)])
    assert written.readings(field) == [("f-1", at(0), 1), ("f-1", at(10), 7.5)]


def test_a_shellys_button_press_is_not_told_again(init):
    pressed = {"events": [{"component": "input:0", "event": "single_push", "ts": EPOCH}]}
    sent = enumerate([pressed, {"switch:0": {"output": True}}])
    written = init(
        [heard(s, "s-1/events/rpc", {"params": {"ts": EPOCH + s} | it}) for s, it in sent]
    )
    assert [row[2] for row in written.readings("events_0_event")] == ["single_push", None]


def test_a_number_with_its_unit(init):
    written = init([heard(0, "house/boiler/flow", "45.5 °C")])
    assert written.readings("flow") == [("boiler", at(0), 45.5)]


def test_the_gateways_that_heard_a_reading_are_no_readings(init):
    message = {"id": "a", "ts": EPOCH, "temp": 4.5, "heard": [{"id": "g", "time": at(0)}] * 2}
    assert init([heard(1, "up", message)]).readings("temp") == [("a", at(0), 4.5)]


def test_f29_senml(init):
    pack = [
        {"bn": "urn:dev:bin-1:", "bt": EPOCH, "n": "temp", "v": 4},
        {"n": "temp", "t": 60, "v": 9},
    ]
    written = init([heard(70, "senml/bin-1", pack)])
    assert written.readings("temp") == [("urn:dev:bin-1:", at(0), 4), ("urn:dev:bin-1:", at(60), 9)]


def test_f30_sparkplug_is_named_by_its_birth_or_says_that_it_missed_that(init):
    birth = payload(START, 0, metric("oven", 7, FLOAT, float_value=180.0))
    data = heard(
        61, "spBv1.0/mill/NDATA/n1", payload(START + 60_000, 1, metric(alias=7, float_value=251.5))
    )
    written = init([heard(1, "spBv1.0/mill/NBIRTH/n1", birth), data])
    assert written.readings("oven") == [("mill/n1", at(0), 180), ("mill/n1", at(60), 251.5)]
    assert written.rules["sparkplug_offline"]["when"] == "not online"
    Path("late.jsonl").write_text(json.dumps(data))
    late = headwater("init", "late.jsonl", "--force")
    assert (late.exit_code, "send it `Node Control/Rebirth`" in late.stdout) == (1, True)


def test_f35_rtl_433_repeats_count_once_and_makes_do_not_clash(init):
    def event(seconds, model, **fields):
        stamp = f"2026-03-02 10:00:{seconds:06.3f}"
        return heard(
            seconds, "rtl_433/pi/events", {"time": stamp, "model": model, "id": 7, **fields}
        )

    door = [
        event(s + n / 25, "Door", open=state, rssi=-n)
        for s, state in enumerate([1, 0, 1])
        for n in range(3)
    ]
    copy = heard(4, "rtl_433/pi/devices/Probe/1/7/temperature_C", "4.5")
    written = init([*door, event(4, "Probe", channel="A", temperature_C=4.5), copy])
    assert written.readings("open") == [
        ("Door/7", at(0), 1),
        ("Door/7", at(1), 0),
        ("Door/7", at(2), 1),
        ("Probe/7", at(4), None),
    ]


def test_f36_a_trackers_queries(init):
    query = f"id=van-2&lat=10.5&lon=20.5&timestamp={EPOCH}"
    from_file = init({"requests.txt": f"/?{query}\n"})
    from_capture = init([heard(1, "/", query, peer="192.0.2.7")])
    assert from_capture.readings("lat") == [("van-2", at(0), 10.5)]
    assert from_capture.config["sources"]["broker"]["methods"] == ["GET", "POST"]
    assert from_file.feed["format"] == "form"


def test_a_house_of_tasmota_esphome_and_home_assistant(init):
    lines = [
        heard(0, "$SYS/broker/uptime", "12 seconds", retained=True),
        heard(0, "homeassistant/sensor/hall/temp/config", {"name": "x"}, retained=True),
        heard(0, "homeassistant/status", "online", retained=True),
        heard(0, "tasmota/discovery/A1B2/sensors", {"sn": {}}, retained=True),
        heard(0, "tele/plug/LWT", "Online", retained=True),
        heard(0, "hall/status", "online", retained=True),
        heard(1, "cmnd/plug/POWER", "ON"),
        heard(1, "stat/plug/RESULT", {"POWER": "ON"}),
        heard(1, "stat/plug/POWER", "ON"),
        heard(2, "hall/debug", "\x1b[0;36m[D][sensor:093]: 'Temp': Sending state 21.5\x1b[0m"),
    ]
    for s in range(5, 60, 10):
        energy = {"TotalStartTime": "2025-01-01T09:00:00", "Power": 40, "Total": 1.5}
        lines += [
            heard(s, "tele/plug/SENSOR", {"Time": local(s, 1), "ENERGY": energy}),
            heard(s, "tele/lamp/SENSOR", {"Time": local(s, 1), "AM2301": {"Humidity": 40.1}}),
            heard(
                s, "tele/plug/STATE", {"Time": local(s, 1), "Uptime": "0T01:00:00", "POWER": "ON"}
            ),
            heard(s, "hall/sensor/temperature/state", "nan" if s == 15 else "21.5"),
            heard(s, "attic/sensor/temperature/state", "9"),
            heard(s, "hall/binary_sensor/motion/state", "ON" if s < 30 else "OFF"),
        ]
    written = init(lines, "--zone", "Europe/Paris")
    assert written.config["sources"]["broker"]["topics"] == [
        "+/binary_sensor/motion/state",
        "+/sensor/temperature/state",
        "+/status",
        "stat/+/POWER",
        "tele/+/LWT",
        "tele/+/SENSOR",
        "tele/+/STATE",
    ]
    assert written.readings("ENERGY_Power", feed="tasmota_sensor")[:2] == [
        ("plug", at(5), 40),
        ("lamp", at(5), None),
    ]
    assert written.feeds["tasmota_sensor"]["fields"]["ENERGY_TotalStartTime"]["type"] == "str"
    assert written.readings("temperature", "motion", feed="esphome")[-1] == (
        "hall",
        at(55),
        21.5,
        False,
    )
    assert (written.limits["esphome"], written.limits["tasmota_sensor"]) == ("30s", "30s")
    assert "dead letter" not in written.doubts
    assert not {"homeassistant", "cmnd"} & {key for key, _ in written.readings()}


@pytest.mark.parametrize(
    ("format_", "encode"),
    [
        ("cbor", cbor2.dumps),
        ("msgpack", msgspec.msgpack.encode),
        ("form", lambda it: "&".join(f"{name}={value}" for name, value in it.items())),
        ("xml", lambda it: "<r>" + "".join(f"<{n}>{v}</{n}>" for n, v in it.items()) + "</r>"),
        ("influx", lambda it: f"air temp={it['temp']} {it['ts']}000000000"),
    ],
)
def test_general_formats_are_recognised(init, format_, encode):
    written = init([heard(s + 2, "air/n1", encode({"ts": EPOCH + s, "temp": 4.5})) for s in (0, 9)])
    assert written.feed["format"] == format_
    assert [row[1:] for row in written.readings("temp")] == [(at(0), 4.5), (at(9), 4.5)]


def test_rows_with_no_header_and_bytes_of_no_known_format(init):
    written = init([heard(1, "row/n1", f"{EPOCH},4.5,ok"), heard(1, "blob/n1", b"\x00\x01\xff")])
    assert written.readings("column2", feed="row") == [("n1", at(0), 4.5)]
    assert written.feeds["blob"]["format"] == "raw"
    assert "binary" in written.doubts and "No row names the columns" in written.doubts


def test_the_gateways_that_heard_an_uplink_are_not_its_readings(init):
    heard_by = [{"rssi": -48, "time": at(0)}, {"rssi": -90, "time": at(0)}]
    written = init([heard(0, "up/a-1", {"rxInfo": heard_by, "fCnt": 7})])
    assert written.readings("fCnt") == [("a-1", at(0), 7)]


def test_a_plcs_tags_keep_their_numbers_and_a_passkey_is_left_out(init):
    tags = [{"id": "Temp", "v": 20.5, "t": EPOCH}, {"id": "Run", "v": True, "t": EPOCH}]
    written = init([heard(0, "gateway", {"PASSKEY": "s3cret", "values": tags})])
    assert written.readings("v", "v_number") == [
        ("Temp", at(0), "20.5", 20.5),
        ("Run", at(0), "true", None),
    ]
    assert "s3cret" not in written.text + str(written.outputs())


def test_the_nodes_behind_a_meshs_gateway_are_told_apart(init):
    lines = [heard(n, "mesh/gw-1", {"from": 11 + n % 2, "volts": 4.1}) for n in range(4)]
    assert {key.rpartition("/")[2] for key, _ in init(lines).readings()} == {"11", "12"}


def test_a_logger_that_numbers_its_rows_and_names_itself_only_in_the_first(init):
    rows = "".join(f"{n},2026-03-02 10:0{n},4.5{',77' * (n == 1)}\n" for n in (1, 2, 3, 4))
    written = init({"log.csv": "id,Time,Temp,Serial Number\n" + rows})
    assert written.readings("Temp") == [("log", at(60 * n), 4.5) for n in (1, 2, 3, 4)]


def test_feeds_that_share_a_capture_are_given_their_topics_in_its_order(init):
    sent = [("relay/0", "on"), ("relay/0/power", "410"), ("relay/0", "off")] * 2
    written = init([heard(n // 3, f"shellies/p-1/{it[0]}", it[1]) for n, it in enumerate(sent)])
    found = [each[2:] for each in written.readings("relay_0", "relay_0_power", feed="shelly")]
    assert found == [
        (True, None),
        *[(True, 410), (False, 410), (True, 410)],
        (True, 410),
        (False, 410),
    ]


def test_a_name_with_a_dot_in_it_is_a_field(init):
    written = init([heard(0, "air/a-1", {"PMS": {"PM1": 1, "PM2.5": 3}})])
    assert written.readings("PMS_PM2_5") == [("a-1", at(0), 3)]
