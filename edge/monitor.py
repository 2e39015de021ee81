"""/metrics, /healthz and /readyz, on `edge.listen`."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Protocol

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edge.heartbeats import HeartbeatSender
from edge.line import SourcePort
from edge.problems import OwnProblems
from edge.renames import KnownSource, by_last_name
from edge.store import Store
from edge.uplink import Uplink
from edge.web import HttpRequest, HttpResponse, serving
from models.config import Config
from models.config.base import Address
from models.problems import BUILT_IN_RULES, refusal_among
from models.raw import EdgeCounts

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
_STUCK_MARGIN_S = 30
_REFUSED = "1 when an edit was refused."
_FATES = {
    "received": "Messages taken from the source.",
    "filtered": "Messages that no feed's edge_filter wanted.",
    "evicted": "Messages lost to a full or damaged spool.",
    "delivered": "Messages that Kafka or a relay has acknowledged.",
}


class Monitored(Protocol):
    """The parts of a running edge."""

    config: Config
    store: Store
    uplink: Uplink
    heartbeats: HeartbeatSender
    problems: OwnProblems
    lines: dict[str, SourcePort]
    known: list[KnownSource]


async def serve(service: Monitored, address: Address) -> None:
    registry = CollectorRegistry()
    registry.register(_EdgeCollector(service))
    ProcessCollector(registry=registry)
    checks = {"/healthz": _unhealthy, "/readyz": _unready}

    async def handle(request: HttpRequest) -> HttpResponse:
        if request.path == "/metrics":
            return HttpResponse(200, generate_latest(registry), media_type=_TEXT_FORMAT)
        if request.path not in checks:
            return HttpResponse(404, b"try /metrics, /healthz or /readyz\n")
        failures = checks[request.path](service)
        # A restart, or a balancer that sends elsewhere, would mend none of these.
        others = [f"{rule}: see `headwater status --edge`" for rule in _open_rules(service)]
        return HttpResponse(
            503 if failures else 200, "\n".join([*failures, *others] or ["ok"]).encode()
        )

    async with serving(handle, address, "edge.listen"):
        await asyncio.Future()


def _open_rules(service: Monitored) -> Counter[str]:
    return Counter(it.rule for it in (*service.problems.held(), *service.problems.recent()))


def _unhealthy(service: Monitored) -> list[str]:
    """A lost uplink is neither unhealthy nor unready: that is what the spool is for."""
    quiet_s = time.monotonic() - service.store.committed_at
    if quiet_s > service.config.edge.heartbeat / 1000 + _STUCK_MARGIN_S:
        return [f"nothing has reached the spool for {quiet_s:.0f} s"]
    return ["the spool cannot be written"] if service.store.trouble.problem else []


def _unready(service: Monitored) -> list[str]:
    """Anybody may ask, so the details stay in the log and in `status --edge`."""
    down = [
        name for name, line in service.lines.items() if line.problem not in (None, line.stands_by)
    ]
    return _unhealthy(service) or [f"the source {name} is not listening" for name in down]


class _EdgeCollector(Collector):
    """Reads the edge's Prometheus metrics at each scrape."""

    def __init__(self, service: Monitored) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        service = self._service
        lines, health = service.lines, service.heartbeats.health()
        ledger = dict.fromkeys(lines, EdgeCounts()) | by_last_name(
            service.store.spool.totals, service.known
        )
        for fate, help_ in _FATES.items():
            counts = {name: getattr(each, fate) for name, each in ledger.items()}
            yield _by_source(CounterMetricFamily, f"{fate}_messages", help_, counts)
        refused = {name: line.refused for name, line in lines.items()}
        yield _by_source(CounterMetricFamily, "refused_messages", "Messages refused.", refused)
        spooled = {name: each.spooled for name, each in ledger.items()}
        yield _by_source(GaugeMetricFamily, "spooled_messages", "Messages that wait.", spooled)
        listening = {name: int(not line.problem) for name, line in lines.items()}
        yield _by_source(GaugeMetricFamily, "source_up", "1 while it is listening.", listening)
        labels, open_rules = ["rule", "severity"], _open_rules(service)
        problems = GaugeMetricFamily("headwater_edge_problems", "Open problems.", labels=labels)
        for name, rule in BUILT_IN_RULES.items():
            problems.add_metric([name, rule.severity], open_rules[name])
        yield problems
        info = GaugeMetricFamily(
            "headwater_edge_info", "The release and config.", labels=["version", "config"]
        )
        info.add_metric([health.version, health.config or ""], 1)
        yield info
        for name, value, help_ in (
            ("uplink_up", not service.uplink.trouble.problem, "1 while shipments are taken."),
            ("relayed_bytes", service.store.spool.lanes.size, "Other edges' shipments that wait."),
            ("config_refused", refusal_among(service.problems.held()) is not None, _REFUSED),
            ("spool_bytes", health.spool_bytes, "The spool's size on disk."),
            ("spool_limit_bytes", health.spool_limit_bytes, "edge.spool.max_size."),
            ("disk_free_bytes", health.disk_free_bytes, "Room on the spool's disk."),
        ):
            yield GaugeMetricFamily(f"headwater_edge_{name}", help_, value=int(value))


def _by_source(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    help_: str,
    values: Mapping[str, int],
) -> Metric:
    family = kind(f"headwater_edge_{name}", help_, labels=["source"])
    for source, value in values.items():
        family.add_metric([source], value)
    return family
