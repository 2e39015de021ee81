"""The Happy Bubbles gateway's sightings of Bluetooth beacons."""

from collections.abc import Iterator
from typing import Any

from feeds.fields.cells import SenderRecord
from feeds.fields.converters import number_in
from feeds.formats.base import BadRow, Format, FormatRequest, Twins, typed
from feeds.formats.ble import read_advertisement
from feeds.formats.json import bad_record
from feeds.formats.json_syntax import json_objects
from models.config.formats import HappyBubblesOptions
from models.readings import Meta

_SIGHTING = (
    typed("str", "beacon_id hostname mac")
    | typed("int", "rssi")
    | typed("str", "beacon_type frame uuid")
    | typed("int", "major minor")
    | typed("str", "namespace instance_id url")
    | typed("int", "tx_power tx_power_1m")
    | typed("float", "distance_m")
    | typed("int", "battery_mv")
    | typed("float", "temp_c")
    | typed("int", "adv_count")
    | typed("float", "uptime_s")
    | typed("str", "local_name")
    | typed("int", "tx_power_level")
    | typed("bool", "is_scan_response")
    | typed("int", "type")
    | typed("str", "data")
)
_STATUS = typed("str", "hostname") | typed("int", "rssi heap_free")
# A beacon that the gateway knows is published on its own topic and again, with `data`, on `raw`.
_TWINS = Twins(("beacon_id", "hostname", "mac", "rssi"), mark="data", within=2000)
_LOSS_OVER_1M_DB = 41  # Eddystone gives its power at 0 m.


def build(request: FormatRequest) -> Format:
    options: HappyBubblesOptions = request.options or HappyBubblesOptions()

    def read(payload: bytes, meta: Meta) -> Iterator[SenderRecord | BadRow]:
        for message in json_objects(payload):
            if isinstance(message, BadRow):
                yield message
            elif "heap_free" in message:
                if options.status:
                    yield {"hostname": meta.topic, **message}
            elif not options.status:
                yield from _sighting(message, options.bystanders)

    if options.status:
        return Format(read, _STATUS, key="hostname")
    return Format(read, _SIGHTING, key="beacon_id", twins=_TWINS)


def _sighting(message: SenderRecord, bystanders: bool) -> Iterator[SenderRecord | BadRow]:
    try:
        heard = {**message, "mac": bytes.fromhex(message["mac"]).hex(), **_advertised(message)}
    except KeyError as error:
        yield bad_record(f"not a Happy Bubbles sighting: it has no {error}", message)
    except (ValueError, TypeError, OverflowError):
        yield bad_record("a Happy Bubbles sighting whose ids or data are not hex", message)
    else:
        if "frame" in heard or bystanders:
            yield heard | {"beacon_id": _identity(heard)} | _range(heard)


def _advertised(message: SenderRecord) -> dict[str, Any]:
    kind = message.get("beacon_type")
    if kind not in ("ibeacon", "eddystone"):
        return read_advertisement(bytes.fromhex(message["data"]))
    power = int.from_bytes(int(message["tx_power"], 16).to_bytes(1), signed=True)
    if kind == "eddystone":
        ids = {name: bytes.fromhex(message[name]).hex() for name in ("namespace", "instance_id")}
        return {"frame": "uid", "tx_power": power, **ids}
    numbers = {name: int(message[name], 16) for name in ("major", "minor")}
    uuid = bytes.fromhex(str(message["uuid"]).replace("-", "")).hex()
    return {"frame": "ibeacon", "tx_power": power, "uuid": uuid, **numbers}


def _identity(heard: SenderRecord) -> str:
    parts = {"ibeacon": ("uuid", "major", "minor"), "uid": ("namespace", "instance_id")}
    return "_".join(str(heard.get(name)) for name in parts.get(str(heard.get("frame")), ["mac"]))


def _range(heard: SenderRecord) -> dict[str, float | None]:
    """A rough distance, by the curve that the gateway's makers use."""
    power, rssi = number_in(heard.get("tx_power")), number_in(heard.get("rssi"))
    if power is None:
        return {}
    if heard.get("beacon_type") == "eddystone":
        power -= _LOSS_OVER_1M_DB
    if rssi is None or not -128 <= rssi < 0 or power > -1:
        return {"tx_power_1m": power}
    ratio = rssi / power
    distance = ratio**10 if ratio < 1 else 0.89976 * ratio**7.7095 + 0.111
    return {"tx_power_1m": power, "distance_m": round(distance, 3)}
