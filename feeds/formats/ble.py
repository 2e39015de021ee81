"""Bluetooth advertisements: iBeacon, and Eddystone's UID, URL and TLM frames."""

import struct
from collections.abc import Iterator
from typing import Any

_SHORT_NAME, _NAME, _POWER, _SERVICE_DATA, _MANUFACTURER_DATA = 0x08, 0x09, 0x0A, 0x16, 0xFF
_IBEACON = b"\x4c\x00\x02\x15"
_EDDYSTONE = b"\xaa\xfe"
_NOT_MEASURED = -0x8000
_SCHEMES = ("http://www.", "https://www.", "http://", "https://")
_DOMAINS = (".com", ".org", ".edu", ".net", ".info", ".biz", ".gov")
_EXPANSIONS = dict(enumerate([f"{domain}/" for domain in _DOMAINS] + list(_DOMAINS)))


def structures(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each one's type and value. Padding or stray bytes end the walk."""
    position = 0
    while position < len(data) and 0 < (length := data[position]) < len(data) - position:
        yield data[position + 1], data[position + 2 : position + 1 + length]
        position += 1 + length


def read_advertisement(data: bytes) -> dict[str, Any]:
    """What it says, under the gateway's names. A beacon's has `beacon_type` and `frame`."""
    found: dict[str, Any] = {}
    for kind, value in structures(data):
        if kind in (_NAME, _SHORT_NAME):
            found["local_name"] = value.rstrip(b"\0").decode(errors="replace")
        elif kind == _POWER and len(value) == 1:
            found["tx_power_level"] = int.from_bytes(value, signed=True)
        elif "frame" in found:
            continue
        elif kind == _MANUFACTURER_DATA and value.startswith(_IBEACON) and len(value) >= 25:
            uuid, major, minor, power = struct.unpack_from(">16sHHb", value, len(_IBEACON))
            found |= {"beacon_type": "ibeacon", "frame": "ibeacon", "uuid": uuid.hex()}
            found |= {"major": major, "minor": minor, "tx_power": power}
        elif kind == _SERVICE_DATA and value.startswith(_EDDYSTONE):
            frame = _eddystone(value[len(_EDDYSTONE) :])
            found |= {"beacon_type": "eddystone", **frame} if frame else {}
    return found


def _eddystone(frame: bytes) -> dict[str, Any] | None:
    if frame.startswith(b"\x00") and len(frame) >= 18:
        power, namespace, instance = struct.unpack_from(">b10s6s", frame, 1)
        identity = {"namespace": namespace.hex(), "instance_id": instance.hex()}
        return {"frame": "uid", "tx_power": power, **identity}
    if frame.startswith(b"\x10") and len(frame) >= 4 and frame[2] < len(_SCHEMES):
        url = _SCHEMES[frame[2]] + frame[3:].decode("ascii", "replace").translate(_EXPANSIONS)
        return {"frame": "url", "tx_power": int.from_bytes(frame[1:2], signed=True), "url": url}
    if frame.startswith(b"\x20\x00") and len(frame) >= 14:
        battery, temperature, count, uptime = struct.unpack_from(">HhII", frame, 2)
        return {
            "frame": "tlm",
            "battery_mv": battery or None,
            "temp_c": None if temperature == _NOT_MEASURED else temperature / 256,
            "adv_count": count,
            "uptime_s": uptime / 10,
        }
    return None  # Encrypted telemetry and rotating ids say nothing to a stranger.
