"""Three Happy Bubbles gateways along a corridor. One beacon walks it; a phone passes by."""

import json
import math
from collections.abc import Iterator

from app.demo.simulate.script import Message, Moment, Publish, Scenario

GATEWAYS = {"lobby": 0.0, "workshop": 10.0, "store": 20.0}  # Metres along the corridor.
UUID = "48656164776174657244656d6f303031"
NAMESPACE = "68656164776174657221"
_RANGE_DBM = -88


def messages(now: Moment) -> Iterator[Message]:
    walked = (0.5, 10.5, 19.5, 10.5)[now.second // 25 % 4]
    for gateway, place in GATEWAYS.items():
        # Beacon 2 lies near a wall, so its louder gateway changes from one second to the next.
        for minor, spot in ((1, walked), (2, 14.3)):
            if (rssi := _rssi(now, spot - place)) > _RANGE_DBM:
                yield from _ibeacon(gateway, minor, rssi)
        if (rssi := _rssi(now, 1 - place)) > _RANGE_DBM:
            yield from _eddystone(gateway, rssi)
        if now.every(20):
            status = {"rssi": round(-58 + now.noise(4)), "heap_free": 27_000 + now.second % 900}
            yield Publish(gateway, json.dumps(status))
    yield _raw("lobby", "5e1f00d0cafe", _rssi(now, 4), "02011a020a0c")


def _rssi(now: Moment, metres: float) -> int:
    return round(-59 - 25 * math.log10(max(abs(metres), 1)) + now.noise(4))


def _ibeacon(gateway: str, minor: int, rssi: int) -> Iterator[Publish]:
    mac = f"c0000000000{minor}"
    ids = {"uuid": UUID, "major": "0001", "minor": f"{minor:04x}", "tx_power": "c5"}
    yield _sighting(gateway, f"ibeacon/{UUID}", mac, rssi, beacon_type="ibeacon", **ids)
    yield _raw(gateway, mac, rssi, "0201061aff4c000215" + "".join(ids.values()))


def _eddystone(gateway: str, rssi: int) -> Iterator[Publish]:
    mac = "c00000000003"
    ids = {"tx_power": "ee", "namespace": NAMESPACE, "instance_id": "000000000003"}
    yield _sighting(gateway, f"eddystone/{NAMESPACE}", mac, rssi, beacon_type="eddystone", **ids)
    yield _raw(gateway, mac, rssi, "0201060303aafe1716aafe00" + "".join(ids.values()) + "0000")


def _raw(gateway: str, mac: str, rssi: int, data: str) -> Publish:
    return _sighting(gateway, f"raw/{mac}", mac, rssi, is_scan_response="0", type="3", data=data)


def _sighting(gateway: str, path: str, mac: str, rssi: int, **more: str) -> Publish:
    fields = {"hostname": gateway, "mac": mac, "rssi": rssi} | more
    payload = json.dumps(fields, separators=(",\r\n", ": "))
    return Publish(f"happy-bubbles/ble/{gateway}/{path}", payload, qos=0)


SCENARIO = Scenario(messages)
