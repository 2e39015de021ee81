"""The fleet's events, as devices of each format would send them."""

import io
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
import xlsxwriter

from clients.kafka import partition_of
from models.times import format_time
from tests.support import protobuf as pb

Event = dict[str, Any]

PROTO = Path(__file__).with_name("event.proto")
_PARTITIONS = 8
_TAGS = ("truckId", "driverId", "driverName", "routeId", "routeName")
_GATEWAYS = [{"rssi": -97, "snr": 7.25}, {"rssi": -110, "snr": -4.5}]
_SPARKPLUG = {
    int: (pb.INT64, "long_value"),
    float: (pb.DOUBLE, "double_value"),
    str: (pb.STRING, "string_value"),
}


def form(event: Event) -> bytes:
    return urlencode(event).encode()


def influx(event: Event) -> bytes:
    tags = ",".join(f"{name}={event[name]}".replace(" ", "\\ ") for name in _TAGS)
    fields = "eventTime={eventTime}i,latitude={latitude},longitude={longitude},speed={speed}i"
    line = f'truck,{tags} {fields},eventType="{{eventType}}" {{eventTime}}000000'
    return line.format(**event).encode()


def protobuf(event: Event) -> bytes:
    return b"".join(map(pb.field, count(1), event.values()))


def ttn(event: Event) -> bytes:
    ids = {"device_id": f"truck-{event['truckId']}", "application_ids": {"application_id": "fleet"}}
    uplink = {"f_port": 2, "f_cnt": 7, "frm_payload": "AXVcA2ciAARoZA==", "rx_metadata": _GATEWAYS}
    at, uplink["decoded_payload"] = format_time(event["eventTime"]), event
    return msgspec.json.encode({"end_device_ids": ids, "received_at": at, "uplink_message": uplink})


def chirpstack(event: Event) -> bytes:
    info = {"applicationName": "fleet", "deviceName": "truck", "devEui": f"{event['truckId']:016}"}
    uplink = {"fPort": 2, "fCnt": 7, "data": "AXVcA2ciAARoZA==", "rxInfo": _GATEWAYS}
    at = format_time(event["eventTime"])
    return msgspec.json.encode({"time": at, "deviceInfo": info, "object": event} | uplink)


def sparkplug(events: Sequence[Event]) -> Iterator[tuple[bytes, bytes]]:
    """With their topics. Each driver is a node, which sends every metric, by its alias."""
    seqs: dict[int, int] = {}
    for event in events:
        is_birth = (driver := event["driverId"]) not in seqs
        seqs[driver] = (seqs.get(driver, -1) + 1) % 256
        metrics = []
        for alias, (name, value) in enumerate(event.items(), 1):
            datatype, kind = _SPARKPLUG[type(value)]
            named = (name, alias, datatype) if is_birth else (None, alias)
            metrics.append(pb.metric(*named, **{kind: value}))
        yield _topics(driver)[not is_birth], pb.payload(event["eventTime"], seqs[driver], *metrics)


@cache
def _topics(driver: int) -> tuple[bytes, ...]:
    """A node's two, which as Kafka's keys must fall in one partition."""
    pairs = (
        tuple(f"spBv1.0/fleet/{kind}/{driver}-{n}".encode() for kind in ("NBIRTH", "NDATA"))
        for n in count()
    )
    return next(it for it in pairs if len({partition_of(key, _PARTITIONS) for key in it}) == 1)


def senml(samples: Sequence[Event]) -> bytes:
    """Of one device."""
    first = samples[0]
    pack = [
        {"n": "speed", "t": (it["ts"] - first["ts"]) / 1000, "v": it["value"]} for it in samples
    ]
    pack[0] |= {"bn": first["id"], "bt": first["ts"] / 1000, "bu": "km/h"}
    return msgspec.json.encode(pack)


def workbook(samples: Sequence[Event]) -> bytes:
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([samples[0].keys(), *map(dict.values, samples)]):
            sheet.write_row(number, 0, row)
    return file.getvalue()
