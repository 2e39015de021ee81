"""Frost settles in an orchard's hollow, a far probe loses frames, and a water tank runs low."""

import struct
from base64 import b64encode
from collections.abc import Iterator

from app.demo.simulate.script import Message, Moment, Publish, Scenario, to_json

PROBES = {"hilltop": -82, "hollow": -95, "far-gate": -119}  # With their usual signal, in dBm.
TANK_EUI = "00aa00bb00cc0001"
_BACKLOG = 1800
_EVERY = 60


def messages(now: Moment) -> Iterator[Message]:
    if not now.every(_EVERY):
        return
    frame = (now.second + _BACKLOG) // _EVERY
    for probe, rssi in PROBES.items():
        if not (probe == "far-gate" and now.during(-600, -360, every=3600)):
            yield _from_things_stack(now, probe, frame, rssi)
    yield _from_chirpstack(now, frame)


def _from_things_stack(now: Moment, probe: str, frame: int, rssi: int) -> Publish:
    chill = 6 * now.swell(-1700, 900, every=7200) * (probe == "hollow")
    temp = round(3.5 - chill + now.noise(0.1), 1)
    uplink = {
        "f_port": 2,
        "frm_payload": _base64(struct.pack(">h", round(temp * 10))),
        "decoded_payload": {"temperature": temp},
        "rx_metadata": [
            {"gateway_ids": {"gateway_id": gateway}, "rssi": round(rssi - loss + now.noise(2))}
            for gateway, loss in (("village", 9), ("barn", 0))
        ],
    }
    event = to_json(
        end_device_ids={"device_id": probe, "application_ids": {"application_id": "orchard"}},
        received_at=now.time.isoformat(),
        uplink_message=uplink | ({"f_cnt": frame} if frame else {}),
    )
    return Publish(f"v3/orchard@ttn/devices/{probe}/up", event)


def _from_chirpstack(now: Moment, frame: int) -> Publish:
    depth_mm = round(1500 - 1300 * now.swell(-1500, 1500, every=7200))
    event = to_json(
        time=now.time.isoformat(),
        deviceInfo={"applicationName": "irrigation", "deviceName": "top-tank", "devEui": TANK_EUI},
        fCnt=frame,
        fPort=85,
        data=_base64(struct.pack("<BH", 92, depth_mm)),
        rxInfo=[{"gatewayId": "00aa00bb00cc00ff", "rssi": round(-88 + now.noise(2)), "snr": 7.5}],
    )
    return Publish(f"application/irrigation/device/{TANK_EUI}/event/up", event)


def _base64(content: bytes) -> str:
    return b64encode(content).decode()


SCENARIO = Scenario(messages, backlog=_BACKLOG)
