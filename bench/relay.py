"""What a relay costs: a hop's rate, one relay under many edges, an idle edge's bytes, and memory.

`python -m bench.relay [SCALE]`. Every link to a relay has TLS, and every receipt follows a sync.
"""

import asyncio
import secrets
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from bench.edge import MOST_MB, lines, peak_mb, relayed_rate, send, wait_for_count
from bench.rig import Rig, broker, cpu_s, rig
from edge.parcels import Parcel
from edge.uplink.https import HttpsTransport
from models.config.sources import UplinkSettings
from models.raw import SHIPMENT, Message, Shipment
from models.times import now_ms
from tests.edge.certificates import self_signed
from tests.support import free_port, wait_for
from tests.support.nginx import Nginx
from tests.support.processes import write_yaml
from tests.support.proxy import Proxy
from tests.support.servers import Mosquitto
from tests.support.topics import read_topic

LINES, RUNS, EDGES, BUSY_S, IDLE_S = 1_000_000, 3, 500, 30, 300
LEAST_RATIO, MOST_MB_A_DAY, SLOWEST_RECEIPT_S = 0.8, 20, 1
PACKET_BYTES = 86  # Ethernet, IPv6, and TCP with timestamps.
PACKETS_AN_EXCHANGE = 4  # A request, an answer, and a bare ACK of each.
TOKEN = secrets.token_hex(16)


class Relay:
    """A relay in front of the rig's Kafka."""

    def __init__(self, run: Rig) -> None:
        self.port, self.tls, self._run = free_port(), self_signed(run.folder), run
        source = {"type": "relay", "listen": self.port, "tls": self.tls, "auth": {"token": TOKEN}}
        config = run.config(edge={"id": "hq", "spool": {"path": "hq.db"}}, sources={"in": source})
        self.process = run.processes.edge(config).wait_for_output("is ready")
        read_topic(run.kafka, f"{run.name}.raw", at_least=1)

    def uplink(self, port: int | None = None) -> dict[str, Any]:
        url = f"https://127.0.0.1:{port or self.port}"
        return {"url": url, "token": TOKEN, "tls": {"ca": self.tls["cert"]}}


def shop(run: Rig, uplink: dict[str, Any] | None, sources: dict[str, Any], **edge: Any) -> Path:
    edge |= {"id": "shop-1234", "tags": {"site": "high-street"}, "uplink": uplink}
    tree = {"name": run.name, "kafka": {"servers": run.kafka}, "edge": edge, "sources": sources}
    return write_yaml(run.folder / "shop.yaml", tree)


def usual_sources(mqtt: Mosquitto, port: int) -> dict[str, Any]:
    return {
        "s": {"type": "tcp", "listen": port},
        "fridges": {"type": "mqtt", "url": mqtt.url, "topics": "none"},
        "phones": {"type": "http", "listen": free_port()},
    }


def rate(run: Rig, mqtt: Mosquitto, count: int, is_relayed: bool) -> tuple[float, float]:
    """Lines a second from the edge's socket to Kafka, and the edge's peak MB."""
    port, uplink = free_port(), Relay(run).uplink() if is_relayed else None
    config = shop(run, uplink, usual_sources(mqtt, port), listen=free_port())
    edge = run.processes.edge(config).wait_for_output("is ready")
    wait_for(lambda: arrived(run, b"shop-1234"), "the edge's first heartbeat")
    send(port, lines(count))
    wait_for_count(config, "delivered", count)
    return wait_for(lambda: relayed_rate(run, count)), peak_mb(edge)


def arrived(run: Rig, edge: bytes) -> int:
    return sum(record.key() == edge for record in read_topic(run.kafka, f"{run.name}.raw"))


async def _small_edge(relay: Relay, number: int, edges: int, seconds: int) -> list[float]:
    """Sends five readings a second, in one shipment, and gives the wait for each receipt."""
    name, waits = f"e{number}", []
    transport = HttpsTransport(name, UplinkSettings.model_validate(relay.uplink()))
    await asyncio.sleep(number / 100)
    async with transport.connect(60):
        due = time.monotonic() + (edges - number) / 100 + number / edges
        for second in range(seconds):
            await asyncio.sleep(due + second - time.monotonic())
            entries: list[Any] = [Message("s", now_ms(), 0, it) for it in lines(5).splitlines()]
            shipment = Shipment(name, 1, 5 * second, entries, now_ms(), True, {}, {})
            began = time.monotonic()
            await transport.send([Parcel(name, SHIPMENT.encode(shipment))])
            await transport.acknowledged()
            waits.append(time.monotonic() - began)
    return waits


def many_edges(run: Rig, edges: int, seconds: int) -> bool:
    """Each has its own connection and the real transport, but no spool or process."""

    async def fleet() -> list[list[float]]:
        return await asyncio.gather(*(_small_edge(relay, n, edges, seconds) for n in range(edges)))

    relay = Relay(run)
    cpu_before = cpu_s(relay.process)
    waits = [wait for of_edge in asyncio.run(fleet()) for wait in of_edge]
    share = (cpu_s(relay.process) - cpu_before) / seconds
    wait_for(lambda: relayed_rate(run, 5 * edges * seconds))
    slow = statistics.quantiles(waits, n=100)[-1]
    print(
        f"{edges} edges, a shipment a second each: receipts take {statistics.median(waits):.3f} s, "
        f"and {slow:.3f} s at the 99th percentile; the relay uses {share:.0%} of a core "
        f"and {peak_mb(relay.process):.0f} MB"
    )
    return slow < SLOWEST_RECEIPT_S


def idle_day(run: Rig, mqtt: Mosquitto, seconds: int) -> bool:
    """An edge that polls for its config, with nginx in front of both that and the relay."""
    relay = Relay(run)
    directives = (
        f"location /shipments {{ proxy_pass https://127.0.0.1:{relay.port}; }}",
        f"location = /shop.yaml {{ root {run.folder}; }}",
    )
    with (
        Nginx(run.folder, *directives, tls=relay.tls) as nginx,
        Proxy(nginx.port) as uplink,
        Proxy(nginx.port) as polls,
    ):
        shop(run, relay.uplink(uplink.port), usual_sources(mqtt, free_port()))
        url, env = f"https://{polls.address}/shop.yaml", {"HEADWATER_CONFIG_CA": relay.tls["cert"]}
        run.processes.headwater("edge", "-c", url, env=env).wait_for_output("is ready")
        wait_for(lambda: arrived(run, b"shop-1234"), "the edge's first heartbeat")

        def on_the_wire() -> list[int]:
            return [
                link.bytes_up
                + link.bytes_down
                + PACKET_BYTES * PACKETS_AN_EXCHANGE * sum(path in it for it in nginx.requests())
                for link, path in ((uplink, "/shipments"), (polls, "/shop.yaml"))
            ]

        time.sleep(1)
        before = on_the_wire()
        time.sleep(seconds)
        beats, config = (
            (b - a) * 86_400 / seconds / 1e6 for a, b in zip(before, on_the_wire(), strict=True)
        )
        print(
            f"an idle edge, MB a day: {beats:.1f} of heartbeats and {config:.1f} of polls, over "
            f"{uplink.connections} + {polls.connections} connections"
        )
    return beats + config < MOST_MB_A_DAY


def main(scale: float) -> int:
    runs: dict[bool, list[tuple[float, float]]] = {False: [], True: []}
    with broker() as kafka, rig(kafka) as shared:
        mqtt = Mosquitto(shared.folder / "mosquitto", "persistence false").start()
        try:
            for is_relayed in [False, True] * max(1, round(RUNS * scale)):
                with rig(kafka) as run:
                    runs[is_relayed].append(rate(run, mqtt, round(LINES * scale), is_relayed))
            (direct, direct_mb), (relayed, relayed_mb) = (
                map(max, zip(*it, strict=True)) for it in runs.values()
            )
            print(
                f"lines a second: {direct:,.0f} direct, "
                f"{relayed:,.0f} relayed ({relayed / direct:.0%})"
            )
            print(f"the edge's peak MB: {direct_mb:.1f} direct, {relayed_mb:.1f} relayed")
            with rig(kafka) as run:
                serves_many = many_edges(run, EDGES, max(3, round(BUSY_S * scale)))
            with rig(kafka) as run:
                is_thrifty = idle_day(run, mqtt, 5 * max(2, round(IDLE_S * scale / 5)))
        finally:
            mqtt.stop()
    is_small = max(direct_mb, relayed_mb) <= MOST_MB
    return not (relayed >= LEAST_RATIO * direct and is_small and serves_many and is_thrifty)


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 1))
