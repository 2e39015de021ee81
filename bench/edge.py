"""The edge's rate against a subscriber that only receives, its memory, and its own alarms' delay.

`python -m bench.edge [SCALE]`. The edge's time runs from its first receipt to Kafka's stamp on its
last shipment, with every acknowledgement synced to the disk of the temporary folder.
"""

import asyncio
import json
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from bench.rig import Rig, broker, cpu_s, rig
from edge.status import read_status
from models.config.loader import Role, load_config
from models.raw import SHIPMENT, Message
from tests.support import free_port, wait_for
from tests.support.processes import Process
from tests.support.proxy import KafkaProxy
from tests.support.servers import Mosquitto, Subscriber
from tests.support.topics import read_topic

MQTT_MESSAGES = 60_000  # A broker's session has only 65,535 packet ids.
TCP_LINES = 1_000_000
BACKLOG = 1_000_000
LEAST_MQTT_RATIO, LEAST_TCP_RATIO, MOST_MB = 0.8, 3, 70
MOST_LOCAL_MB, MOST_DELAY_S = 90, 1
ALARMS, ALARM_AFTER_S = 20, 2


def lines(count: int) -> bytes:
    readings = (
        {"id": f"fridge-{n % 1000}", "ts": 1_767_225_600_000 + n, "temp": n % 997 / 100, "n": n}
        for n in range(count)
    )
    return "".join(f"{json.dumps(reading)}\n" for reading in readings).encode()


def queue_up(mqtt: Mosquitto, count: int) -> None:
    """Before the subscriber starts, so that no publisher competes with it for a core."""
    publish = ["mosquitto_pub", "-p", str(mqtt.port), "-q", "1", "-t", "fridges/all", "-l"]
    subprocess.run(publish, input=lines(count), check=True)


async def bare_subscriber(mqtt: Mosquitto, count: int) -> tuple[float, float]:
    """Messages a second, and a CPU-second."""
    properties = Properties(PacketTypes.CONNECT)
    properties.SessionExpiryInterval, properties.ReceiveMaximum = 3600, 1000
    session = {"identifier": "bare", "clean_start": False, "properties": properties}
    session["protocol"] = aiomqtt.ProtocolVersion.V5
    async with aiomqtt.Client(mqtt.host, mqtt.port, **session) as client:
        await client.subscribe("fridges/#", qos=1)
    queue_up(mqtt, count)
    async with aiomqtt.Client(mqtt.host, mqtt.port, **session) as client:
        began, cpu_before = time.monotonic(), time.process_time()
        for _ in range(count):
            await anext(client.messages)
        return count / (time.monotonic() - began), count / (time.process_time() - cpu_before)


def wait_for_count(config: Path, fate: str, count: int) -> None:
    loaded = load_config(config, Role.EDGE).config
    wait_for(lambda: read_status(loaded)["sources"]["s"][fate] >= count, fate, timeout=600)


def relayed_rate(run: Rig, count: int) -> float:
    first, last, total = None, 0, 0
    for record in read_topic(run.kafka, f"{run.name}.raw"):
        messages = [it for it in SHIPMENT.decode(record.value()).entries if type(it) is Message]
        if messages:
            first, last = first or messages[0].received, record.timestamp()[1]
            total += len(messages)
    assert first and total == count, f"{total} messages reached Kafka, not {count}"
    return count / (last - first) * 1000


def edge_over_mqtt(run: Rig, mqtt: Mosquitto, count: int) -> tuple[float, float]:
    config = run.config(sources={"s": {"type": "mqtt", "url": mqtt.url, "topics": "fridges/#"}})
    edge = run.processes.edge(config).wait_for_output("is ready")
    read_topic(run.kafka, f"{run.name}.raw", at_least=1)
    cpu_to_start = cpu_s(edge)
    edge.stop()
    queue_up(mqtt, count)
    edge.start()
    wait_for_count(config, "delivered", count)
    return relayed_rate(run, count), count / (cpu_s(edge) - cpu_to_start)


def send(port: int, data: bytes) -> None:
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(data)


def edge_over_tcp(run: Rig, count: int) -> tuple[float, float]:
    port, data = free_port(), lines(count)
    config = run.config(sources={"s": {"type": "tcp", "listen": port}})
    edge = run.processes.edge(config).wait_for_output("is ready")
    read_topic(run.kafka, f"{run.name}.raw", at_least=1)
    cpu_to_start = cpu_s(edge)
    send(port, data)
    wait_for_count(config, "delivered", count)
    return relayed_rate(run, count), count / (cpu_s(edge) - cpu_to_start)


def peak_mb(edge: Process) -> float:
    status = Path(f"/proc/{edge.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def memory(run: Rig, mqtt: Mosquitto, count: int, with_http: bool) -> tuple[float, float]:
    """The peak while the backlog builds with no uplink, and by the time that it has drained."""
    port = free_port()
    sources = {
        "s": {"type": "tcp", "listen": port},
        "m": {"type": "mqtt", "url": mqtt.url, "topics": "none"},
        **({"h": {"type": "http", "listen": free_port()}} if with_http else {}),
    }
    with KafkaProxy(run.kafka) as link:
        link.cut()
        settings = {"listen": free_port()} if with_http else {}
        config = run.config(sources=sources, kafka={"servers": link.address}, edge=settings)
        edge = run.processes.edge(config).wait_for_output("is ready")
        send(port, lines(count))
        wait_for_count(config, "spooled", count)
        waiting = peak_mb(edge)
        link.mend()
        wait_for_count(config, "delivered", count)
        return waiting, peak_mb(edge)


def local_alarms(run: Rig, mqtt: Mosquitto, count: int, alarms: int) -> tuple[float, float, float]:
    """With no uplink: the peak memory, the lines judged a second, and the longest delay.

    That runs from when a `for`, a silence or a window is due to its message at the buzzer.
    """
    port, after = free_port(), f"{ALARM_AFTER_S}s"
    is_door = {"from": "fridge", "where": "temp > 50"}
    rules = {
        "held": is_door | {"when": "temp > 50", "for": after},
        "silent": is_door | {"silent_for": after},
        "window": is_door | {"window": {"session": after}},
        "last": {"from": "fridge", "when": f"n == {count - 1}"},
        "warm": {"from": "fridge", "when": "temp > 8", "for": "1h"},
    }
    fields = {"id": "str", "temp": "float", "n": "int"}
    sink = {"type": "mqtt", "from": [*rules], "run_on": "edge", "url": mqtt.url}
    with KafkaProxy(run.kafka) as link, Subscriber(mqtt, "buzzer/#") as buzzer:
        link.cut()
        config = run.config(
            kafka={"servers": link.address},
            sources={
                "s": {"type": "tcp", "listen": port},
                "m": {"type": "mqtt", "url": mqtt.url, "topics": "none"},
            },
            feeds={"fridge": {"from": ["s", "m"], "key": "id", "fields": fields}},
            rules=rules,
            sinks={"buzzer": sink | {"topic": "buzzer/{key}"}},
        )
        edge = run.processes.edge(config).wait_for_output("is ready")
        data, began = lines(count), time.monotonic()
        send(port, data)
        rate = count / (wait_for(lambda: buzzer.messages, timeout=600)[0].timestamp - began)
        due = {}
        for n in range(alarms):
            due[f"buzzer/door-{n}"] = time.monotonic() + ALARM_AFTER_S
            send(port, b'{"id": "door-%d", "temp": 60}\n' % n)
            time.sleep(0.13)
        wait_for(lambda: len(buzzer.messages) > 3 * alarms, "every alarm")
        delay = max(it.timestamp - due[it.topic] for it in buzzer.messages if it.topic in due)
        link.mend()
        wait_for_count(config, "delivered", count)
        return peak_mb(edge), rate, delay


def main(scale: float) -> int:
    messages, tcp_lines, backlog = (round(n * scale) for n in (MQTT_MESSAGES, TCP_LINES, BACKLOG))
    with broker() as kafka, rig(kafka) as shared:
        mqtt = Mosquitto(shared.folder / "mosquitto", "persistence false").start()
        try:
            peaks = {}
            for sources, with_http in (("mqtt, tcp", False), ("mqtt, tcp, http, metrics", True)):
                with rig(kafka) as run:
                    peaks[sources] = memory(run, mqtt, backlog, with_http)
            with rig(kafka) as run:
                alarms = max(3, round(ALARMS * scale))
                local_mb, judged, delay = local_alarms(run, mqtt, backlog, alarms)
            bare = asyncio.run(bare_subscriber(mqtt, messages))
            mqtt.restart()
            with rig(kafka) as run:
                over_mqtt = edge_over_mqtt(run, mqtt, messages)
            with rig(kafka) as run:
                over_tcp = edge_over_tcp(run, tcp_lines)
        finally:
            mqtt.stop()
    print(f"{'':16}{'a second':>12}{'a CPU-second':>14}{'times bare':>12}")
    for name, (rate, per_cpu) in {
        "bare aiomqtt": bare,
        "edge, MQTT": over_mqtt,
        "edge, TCP": over_tcp,
    }.items():
        print(f"{name:16}{rate:12,.0f}{per_cpu:14,.0f}{rate / bare[0]:12.2f}")
    for sources, (waiting, drained) in peaks.items():
        print(f"peak MB, {backlog:,} waiting ({sources}): {waiting:.1f}; drained: {drained:.1f}")
    print(f"with local rules: peak {local_mb:.1f} MB, {judged:,.0f} lines judged a second")
    print(f"from due to sounded: at most {delay:.2f} s")
    is_small = max(drained for _, drained in peaks.values()) <= MOST_MB
    is_fast = (
        over_mqtt[0] >= LEAST_MQTT_RATIO * bare[0] and over_tcp[0] >= LEAST_TCP_RATIO * bare[0]
    )
    return not (is_fast and is_small and local_mb <= MOST_LOCAL_MB and delay <= MOST_DELAY_S)


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 1))
