"""From an MQTT publish to a committed alert: Mosquitto, edge, Kafka and worker on one machine."""

import json
import statistics
import subprocess
import threading
import time

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from bench.rig import Rig, broker, cpu_s, rig
from tests.support import wait_for
from tests.support.servers import Mosquitto
from tests.support.topics import TopicReader

DEVICES = 1_000
BACKLOG = 200_000
RATE = 1_000
PACED_S = 20
ALERT_EVERY = 20


def throughput(run: Rig, mqtt: Mosquitto, alerts: TopicReader) -> float:
    """Messages a second, sent at QoS 1 as fast as mosquitto_pub can."""
    lines = [json.dumps({"id": n % DEVICES, "temp": 4}) for n in range(BACKLOG)]
    lines += [json.dumps({"id": device, "temp": 20}) for device in range(DEVICES)]
    publish = ["mosquitto_pub", "-p", str(mqtt.port), "-q", "1", "-t", "fridges/all", "-l"]
    began = time.monotonic()
    for start in range(0, len(lines), 50_000):  # It has only 65,535 packet ids.
        subprocess.run(
            publish, input="\n".join(lines[start : start + 50_000]), text=True, check=True
        )
    wait_for(lambda: len(alerts.records()) >= DEVICES)
    return len(lines) / (time.monotonic() - began)


def latencies_ms(run: Rig, mqtt: Mosquitto) -> list[float]:
    """From when a message was due to be published, so that a late publisher hides nothing."""
    consumer = Consumer(
        {"bootstrap.servers": run.kafka, "group.id": run.name, "fetch.wait.max.ms": 50}
    )
    consumer.assign([TopicPartition(f"{run.name}.alerts", n, OFFSET_BEGINNING) for n in range(8)])
    client = Client(CallbackAPIVersion.VERSION2)
    client.max_inflight_messages_set(0)
    client.connect("127.0.0.1", mqtt.port)
    client.loop_start()
    began, total = time.monotonic() + 2, RATE * PACED_S

    def publish() -> None:
        for n in range(total):
            time.sleep(max(0.0, began + n / RATE - time.monotonic()))
            reading = (
                {"id": n % DEVICES, "temp": 20} if n % ALERT_EVERY else {"id": f"n{n}", "temp": 20}
            )
            client.publish("fridges/all", json.dumps(reading), qos=1)

    threading.Thread(target=publish, daemon=True).start()
    delays: list[float] = []
    while len(delays) < total // ALERT_EVERY and time.monotonic() < began + PACED_S + 60:
        record = consumer.poll(0.1)
        if record and not record.error() and record.key().startswith(b"n"):
            delays.append((time.monotonic() - began - int(record.key()[1:]) / RATE) * 1000)
    client.disconnect()
    consumer.close()
    assert len(delays) == total // ALERT_EVERY, "alerts are missing"
    return delays


def main() -> None:
    with broker() as kafka, rig(kafka) as run, TopicReader(kafka, f"{run.name}.alerts") as alerts:
        mqtt = Mosquitto(run.folder / "mosquitto").start()
        try:
            fields = {"id": "str", "temp": "float"}
            config = run.config(
                sources={"fridges": {"type": "mqtt", "url": mqtt.url, "topics": ["fridges/#"]}},
                feeds={
                    "fridge": {"from": "fridges", "format": "json", "key": "id", "fields": fields}
                },
                rules={"too_warm": {"from": "fridge", "when": "temp > 8"}},
            )
            [worker] = run.workers(config)
            edge = run.processes.edge(config).wait_for_output("is ready")
            before = cpu_s(edge), cpu_s(worker)
            print(f"throughput  {throughput(run, mqtt, alerts):,.0f} messages a second")
            edge_us, worker_us = (
                (cpu_s(p) - s) / BACKLOG * 1e6 for p, s in zip((edge, worker), before, strict=True)
            )
            print(f"CPU         edge {edge_us:.0f} µs, worker {worker_us:.0f} µs a message")
            cuts = statistics.quantiles(latencies_ms(run, mqtt), n=100)
            print(f"latency     p50 {cuts[49]:.0f} ms, p99 {cuts[98]:.0f} ms at {RATE:,} a second")
        finally:
            mqtt.stop()


if __name__ == "__main__":
    main()
