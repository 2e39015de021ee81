import json

import pytest

from tests.support.decoding import (
    assert_read_at_once_as_alone,
    data,
    decode,
    decoder_for,
    has,
    refusal,
    times,
)

AT = "2026-03-02T10:00:00.014773143"
DECODED = {"temp": 4.5, "soil": {"moisture": 31}, "rssi": 7, "time": "noon"}
IDS = {"device_id": "probe-a", "application_ids": {"application_id": "orchard"}, "dev_eui": "00AA"}
HEARD = [{"rssi": -119, "snr": 5}, {"rssi": -80, "snr": -2.25}]
UPLINK = {"f_cnt": 4, "f_port": 2, "frm_payload": "gkHe", "decoded_payload": DECODED}
UPLINK |= {"rx_metadata": HEARD, "settings": {"frequency": "868300000"}}
INFO = {"applicationName": "orchard", "deviceName": "probe-a", "devEui": "00AA"}
TTN = {"end_device_ids": IDS, "received_at": f"{AT}Z"}
CHIRPSTACK = {"deduplicationId": "3ac7", "time": f"{AT}+00:00", "deviceInfo": INFO}
UPLINKS = {
    "ttn": TTN | {"uplink_message": UPLINK},
    "chirpstack": CHIRPSTACK
    | {"fCnt": 4, "fPort": 2, "data": "gkHe", "object": DECODED, "rxInfo": HEARD},
}
FIRST_UPLINKS = {"ttn": TTN | {"uplink_message": {}}, "chirpstack": CHIRPSTACK | {"rxInfo": []}}
OTHER_EVENTS = {
    "ttn": [TTN | {"join_accept": {}}, TTN | {"downlink_ack": {"f_cnt": 1, "frm_payload": "vu8="}}],
    "chirpstack": [
        CHIRPSTACK | {"devAddr": "00189440"},
        CHIRPSTACK | {"margin": 10, "batteryLevel": 88.3},
        CHIRPSTACK | {"acknowledged": True, "fCntDown": 3},
        CHIRPSTACK | {"integrationName": "loracloud", "object": DECODED},
    ],
}
FIELDS = {"temp": "float", "wet": {"type": "int", "from": "soil.moisture"}}
servers = pytest.mark.parametrize("server", UPLINKS)


@servers
def test_both_servers_give_the_same_reading(server):
    sent = json.dumps(UPLINKS[server])
    assert data(sent, server, fields=FIELDS) == [
        {"device": "probe-a", "dev_eui": "00AA", "application": "orchard", "f_cnt": 4, "f_port": 2}
        | {
            "data": b"\x82\x41\xde",
            "rssi": -80.0,
            "snr": 5.0,
            "gateways": 2,
            "temp": 4.5,
            "wet": 31,
        }
    ]
    assert times(sent, server) == ["2026-03-02T10:00:00.014Z"]


@servers
def test_a_counter_that_is_left_out_is_zero(server):
    (found,) = data(json.dumps(FIRST_UPLINKS[server]), server, fields=FIELDS)
    has(found, f_cnt=0, f_port=0, temp=None, rssi=None)


def test_a_feed_may_retype_a_field_and_reach_the_rest_by_its_path():
    fields = {"rssi": "int", "hz": {"type": "int", "from": "uplink_message.settings.frequency"}}
    fields["own"] = {"type": "int", "from": "uplink_message.decoded_payload.rssi"}
    has(data(json.dumps(UPLINKS["ttn"]), "ttn", fields=fields)[0], rssi=-80, hz=868300000, own=7)


@servers
def test_other_events_are_ignored_and_another_server_s_are_refused(server):
    assert [decode(json.dumps(event), server) for event in OTHER_EVENTS[server]] == [
        [] for _ in OTHER_EVENTS[server]
    ]
    (other,) = UPLINKS.keys() - {server}
    assert f"is no message of {server}" in refusal(json.dumps(UPLINKS[other]), server)


@servers
def test_many_messages_give_what_each_gives_alone(server):
    sent = [*UPLINKS.values(), *FIRST_UPLINKS.values(), *OTHER_EVENTS[server], {}]
    decoder = decoder_for(server, fields=FIELDS)
    assert assert_read_at_once_as_alone(decoder, [json.dumps(it).encode() for it in sent]) == 2
