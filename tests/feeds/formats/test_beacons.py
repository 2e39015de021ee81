import json
import struct

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from feeds.formats.ble import read_advertisement
from tests.support.decoding import data, has, refusal

seeded = settings(max_examples=200, deadline=None, database=None)


def raw(hex_):
    return json.dumps({"hostname": "hall", "mac": "c0ffee000009", "rssi": -70, "data": hex_})


def captured(file, format="happy_bubbles"):
    lines = map(json.loads, file.read_text().splitlines())
    return [data(line["payload"], format, topic=line["topic"]) for line in lines]


def test_known_advertisements(samples):
    ours = {"instance": "instance_id", "tx_power_0m": "tx_power"}
    for vector in json.loads((samples / "ble/advertisements.json").read_text()):
        (found,) = data(raw(vector["hex"]), {"happy_bubbles": {"bystanders": True}})
        expected = {ours.get(name, name): value for name, value in vector["decoded"].items()}
        expected.pop("service_data", None)
        if "uuid" in expected:
            expected["uuid"] = expected["uuid"].replace("-", "")
        has(found, **expected)


def test_both_forms_of_a_sighting_agree(samples):
    ibeacon, ibeacon_raw, uid, uid_raw, tlm, url = (
        found for (found,) in captured(samples / "happy-bubbles/built.jsonl")
    )
    for typed, twin in ((ibeacon, ibeacon_raw), (uid, uid_raw)):
        assert typed == twin | {"data": None, "type": None, "is_scan_response": None}
    has(ibeacon, beacon_id="e2c56db5dffb48d2b060d0f5a71096e0_104_104", tx_power=-59)
    has(uid, beacon_id="12345678901234678901_000000000001", tx_power_1m=-70, distance_m=1.011)
    has(tlm, beacon_id="c0ffee000001", battery_mv=2840, distance_m=None)
    has(url, url="https://example.com")


def test_bystanders_and_status_are_left_out_unless_asked_for(samples):
    article = samples / "happy-bubbles/article.jsonl"
    assert [len(found) for found in captured(article)] == [0, 0, 1]
    has(
        captured(article, {"happy_bubbles": {"bystanders": True}})[1][0],
        local_name="MiniBeacon_31003",
    )
    status = [{"hostname": "happy-bubbles-ble", "rssi": -63, "heap_free": 27912}]
    assert captured(article, {"happy_bubbles": {"status": True}}) == [status, [], []]


def test_a_damaged_sighting_says_why():
    assert "not hex" in refusal(raw("zz"), "happy_bubbles")
    assert "no 'mac'" in refusal('{"temp":1}', "happy_bubbles")


_OTHERS = st.lists(st.tuples(st.sampled_from([1, 3, 9, 0x19]), st.binary(max_size=8)), max_size=3)


@seed(1)
@seeded
@given(_OTHERS, st.binary(min_size=21, max_size=21), st.binary(max_size=2))
def test_an_ibeacon_is_found_at_any_offset_and_before_any_stray_bytes(others, body, stray):
    before = b"".join(bytes([len(value) + 1, kind]) + value for kind, value in others)
    whole = before + b"\x1a\xff\x4c\x00\x02\x15" + body
    major, minor, power = struct.unpack(">HHb", body[16:])
    has(
        read_advertisement(whole + stray),
        uuid=body[:16].hex(),
        major=major,
        minor=minor,
        tx_power=power,
    )
    assert "frame" not in read_advertisement(whole[:-1])


@seed(1)
@seeded
@given(st.sampled_from([0, 0x10, 0x20, 0x30]), st.binary(max_size=24))
def test_any_eddystone_frame_is_read_or_passed_over(kind, body):
    frame = bytes([len(body) + 4, 0x16, 0xAA, 0xFE, kind]) + body
    frames = [found["frame"] for found in data(raw(frame.hex()), "happy_bubbles")]
    assert frames in ([], [{0: "uid", 0x10: "url", 0x20: "tlm"}.get(kind, "never")])
