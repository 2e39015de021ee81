"""Trucks, phones, WSO2 and the JSON presets, on what they really send."""

import json
import random

import pytest

from tests.support.decoding import (
    assert_read_at_once_as_alone,
    data,
    decode,
    decoder_for,
    has,
    outline,
    refusal,
    times,
)

TRUCK = "1767225600000|7|3|Ana Lima|101|North Road|41.5|-93.25|62|Normal"
PLACE = '{"_type":"location","lat":1,"lon":2,"tst":1767225600,"tid":"aa"}'


@pytest.fixture
def read(samples):
    return lambda name: (samples / name).read_bytes()


def test_trucking_samples(read):
    (truck,) = data(read("trucking/truck.psv"), "trucking.truck")
    has(truck, eventTime=1488767711734, driverId=1, latitude=38.95940879245423, speed=65)
    assert data(read("trucking/truck_enriched.psv"), "trucking.truck") == [truck]
    has(
        data(read("trucking/truck_enriched.psv"), "trucking.truck", fields={"windy": "int"})[0],
        windy=1,
    )
    has(data(read("trucking/traffic.psv"), "trucking.traffic")[0], routeId=107, congestionLevel=60)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("traffic", "has 3, like a traffic record"),
        ("joined", "has 14, like a joined record"),
        ("driverstats", "has 6, like a driver statistics record"),
        ("hdf_variant", "HDF trucking app"),
    ],
)
def test_other_trucking_records_are_told_apart(read, name, cause):
    assert cause in refusal(read(f"trucking/{name}.psv"), "trucking.truck")


def test_a_file_of_truck_records():
    rows = decode(f"\ufeff{TRUCK} \r\n\r\noops\r\n{TRUCK}\r\n", "trucking.truck")
    assert outline(rows, "eventType") == ["Normal", "bad", "Normal"]


def test_trucks_that_are_read_at_once_give_what_each_gives_alone():
    decoder, dice, payloads = decoder_for("trucking.truck"), random.Random(1), []
    odd = [
        "",
        " ",
        "nan",
        "inf",
        "null",
        "1_0",
        "1.0",
        "1.5",
        "-0",
        "007",
        "1e3",
        "1e400",
        "+1",
        "a\n",
    ]
    odd += [
        " 1",
        "\u0663",
        "9" * 19,
        "9007199254740993.0",
        "eventTime",
        "\u00a0x",
        "|",
        "true",
        "1E2",
    ]
    for _ in range(3000):
        cells = TRUCK.split("|")
        for _ in range(dice.randrange(3)):
            cells[dice.randrange(10)] = dice.choice(odd)
        payloads.append("|".join(cells).encode())
    answers = sum(
        assert_read_at_once_as_alone(decoder, payloads[n : n + 3]) for n in range(0, 3000, 3)
    )
    assert answers > 1000


@pytest.mark.parametrize("name", ["article.json", "wire.ndjson"])
def test_breakout_garden(read, name):
    sent = read(f"breakout-garden/{name}")
    (found,) = data(sent, "breakout_garden")
    has(found, host="vid5", ltr559_lux=6.87, ltr559_prox=0, bme680_tempf=82.74, cputemp=51.0)
    has(found, accel_x=0.06, accel_y=-1.01, accel_z=0.04, mag_z=-0.1, VL53L1X_distance_in_mm=134)
    assert times(sent, "breakout_garden") == ["2018-12-20T03:15:56.700Z"]


def test_omega2_gps(read):
    has(
        data(read("omega2-gps/article.json"), "omega2_gps")[0], speed=None, course=None, signal=True
    )
    no_fix, moving, stale = data(read("omega2-gps/variants.ndjson"), "omega2_gps")
    has(no_fix, signal=False, latitude=None)
    has(moving, latitude=38.624691, speed=42.596)
    has(stale, age=912, satellites=4, HDOP=3.1)


@pytest.mark.parametrize("name", ["sense-hat/article.json", "flowfile-v3/article_sense_hat.pkg"])
def test_sense_hat(read, name):
    has(data(read(name), "sense_hat")[0], temp=33.9, tempf=73.02, temp_f=93.02, cputemp=34.0)


@pytest.mark.parametrize("name", ["article.json", "epoch_millis.json"])
def test_sms(read, name):
    assert times(read(f"sms/{name}"), "sms") == ["2021-09-23T11:57:22.882Z"]


def test_a_preset_refuses_another_senders_json():
    assert "none of the fields of sms" in refusal('{"temp":1}', "sms")


def test_every_form_of_wso2_gives_the_same_events(read):
    events = data(read("wso2/article_events.csv"), "wso2")
    assert len(events) == 3
    has(events[0], timestamp=4354643, sensorId=701, longitude=4.504343, humidity=2.3)
    assert data(read("wso2/article_flat_array.json"), "wso2") == events
    assert data(read("wso2/article_text_output.txt"), "wso2") == events
    mapped = data(read("wso2/default_mapping.json"), "wso2")
    assert mapped == [events[0] | {"isPowerSaverEnabled": False}]
    assert "not valid JSON" in refusal(read("wso2/default_mapping_bare_word.txt"), "wso2")


def test_wso2_csv_with_a_header():
    has(data("Humidity;meta_sensorId\n2,5;701\n", "wso2")[0], sensorId=701, humidity=2.5)


def test_owntracks_samples(read):
    def one(name):
        return data(read(f"owntracks/{name}.json"), "owntracks", topic="owntracks/jo/pixel")

    has(one("location_timer_trigger")[0], phone="jo/pixel", vel=79.0, p=100.477, t="t")
    assert "SSID" not in one("location_with_created_at")[0]
    has(one("transition_message")[0], _type="transition", event="leave", desc="myregion")
    assert one("waypoint_message") == []
    assert "encrypted" in refusal(read("owntracks/encrypted_message.json"), "owntracks")
    assert "no lat, lon, tst" in refusal(read("owntracks/location_empty.json"), "owntracks")
    posted = data(read("owntracks/valid_location_message_with_topic.json"), "owntracks")
    has(posted[0], user="user", device="device", lat=0.0)


def test_a_real_drive_without_its_last_wills(read):
    lines = [json.loads(line) for line in read("owntracks/ios_drive_2015.jsonl").splitlines()]
    fixes = [
        fix for line in lines for fix in data(line["payload"], "owntracks", topic=line["topic"])
    ]
    assert len(fixes) == sum('"location"' in line["payload"] for line in lines) < len(lines)
    has(fixes[0], phone="demo/iphone", vel=None, cog=None, acc=3000.0)


@pytest.mark.parametrize(
    ("topic", "attributes", "phone"),
    [
        ("owntracks/jo/pixel/event", None, "jo/pixel"),
        ("/pub", {"http.header.x-limit-u": "jo", "http.header.x-limit-d": "pixel"}, "jo/pixel"),
        ("/pub", {"http.query.u": "jo", "http.query.d": "pixel"}, "jo/pixel"),
        ("/pub", {"http.user": "jo"}, "jo"),
        ("vans/7/event", None, "vans/7"),
    ],
)
def test_whose_phone_it_is(topic, attributes, phone):
    has(data(PLACE, "owntracks", topic=topic, attributes=attributes)[0], phone=phone)


def test_phones_that_do_not_say_who_they_are_never_merge():
    post = {"topic": "/pub", "attributes": {"http.header.host": "x"}}
    assert "username and device ID" in refusal(PLACE, "owntracks", **post)


@pytest.mark.parametrize("sent", ["", '{"_type":"configuration","password":"secret"}'])
def test_what_is_not_telemetry_is_neither_a_reading_nor_a_dead_letter(sent):
    assert decode(sent, "owntracks", topic="owntracks/jo/pixel/dump") == []


def test_text_is_a_reading_for_each_line():
    code = {"code": {"type": "int", "from": "line", "pattern": r"E(\d+)"}}
    assert data("caf\u00e9 E1\r\n\r\n E22\n".encode("cp1252"), "text", fields=code) == [
        {"line": "caf\u00e9 E1", "code": 1},
        {"line": " E22", "code": 22},
    ]
