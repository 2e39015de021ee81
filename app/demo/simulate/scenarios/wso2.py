"""Drops CSV files, and plays a WSO2 server that publishes as text each event that it receives."""

import json
from collections.abc import Iterator

from app.demo.simulate.script import Message, Moment, Post, Scenario, ScriptedFile

SENSORS = {701: (-90.20, 38.63), 702: (-92.33, 38.96), 703: (-89.60, 39.78)}
_PREFIXES = {"metaData": "meta_", "correlationData": "correlation_", "payloadData": ""}


def messages(now: Moment) -> Iterator[Message]:
    if now.every(5):
        rows = "".join(_row(now, sensor) for sensor in SENSORS)
        yield ScriptedFile(f"data/wso2/inbox/events-{now.epoch}.csv", rows.encode())


def _row(now: Moment, sensor: int) -> str:
    longitude, latitude = SENSORS[sensor]
    hot = 15 if sensor == 702 and now.during(0, 40, every=90) else 0
    values = f" {40 + now.noise(5):.1f},{21 + hot + now.noise(1):.2f}"
    return f"{now.epoch * 1000},{sensor},temperature,{longitude},{latitude},{values}\n"


def publish_as_text(body: bytes) -> Iterator[Message]:
    received = json.loads(body)
    for wrapped in received if isinstance(received, list) else [received]:
        pairs = (
            f"{_PREFIXES[part]}{name}:{value}"
            for part, attributes in wrapped["event"].items()
            for name, value in attributes.items()
        )
        yield Post("/endpoints/results", ",\n".join(pairs), {"Content-Type": "text/plain"})


SCENARIO = Scenario(messages, replies={"/endpoints/sensors": publish_as_text})
