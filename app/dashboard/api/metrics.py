"""/metrics: this worker's own work. Every label is a name from the config, never a device's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector
from prometheus_client import generate_latest as render
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from app.dashboard.api.probe import Probe
from models.config import Config
from models.problems import BUILT_IN_RULES
from models.status import EdgeStatus, Owing, WorkerStatus

# By the kind in WorkerStatus.counts: the metric, its label and its help.
_COUNTERS = {
    "readings": ("readings", "feed", "Readings kept."),
    "windows": ("window_rows", "rule", "Window rows sent."),
    "alerts": ("alerts", "rule", "Alerts fired, resolved or matched."),
    "late": ("late_readings", "rule", "Readings that came too late for a rule."),
    "dead": ("dead_letters", "source", "Dead letters."),
    "written": ("sink_records", "sink", "Records that a sink delivered."),
}


class _WorkerCollector(Collector):
    """Turns this worker's status into Prometheus metrics at each scrape."""

    def __init__(self, config: Config, probe: Probe) -> None:
        self._probe = probe
        # A counter that starts at zero lets `increase()` see its first event.
        self._known: dict[str, Iterable[str]] = {
            "readings": config.feeds,
            "alerts": config.rules,
            "late": config.rules,
            "dead": config.sources,
            "written": config.worker_sinks,
        }

    def collect(self) -> Iterator[Metric]:
        status = self._probe.status()
        info = GaugeMetricFamily(
            "headwater_worker_info", "The release and config.", labels=["version", "config"]
        )
        info.add_metric([status.version, status.config], 1)
        yield info
        for name, value, help_ in (
            ("ready", not self._probe.unready(), "1 when /readyz passes."),
            ("healthy", not self._probe.unhealthy(), "1 when /healthz passes."),
            ("config_refused", bool(status.config_problem), "1 when an edit was refused."),
        ):
            yield GaugeMetricFamily(f"headwater_worker_{name}", help_, value=int(value))
        yield _problem_gauge(self._probe.open_built_in_alerts())
        yield from self._counters(status)
        yield from _task_gauges(status)
        yield from _sink_gauges(status)
        yield from _edge_gauges(self._probe.edges())

    def _counters(self, status: WorkerStatus) -> Iterator[Metric]:
        counts = {kind: dict.fromkeys(self._known.get(kind, ()), 0) for kind in _COUNTERS}
        for counted, count in status.counts.items():
            kind, _, name = counted.partition("/")
            counts.get(kind, {})[name] = count
        for kind, (metric, label, help_) in _COUNTERS.items():
            family = CounterMetricFamily(f"headwater_{metric}", help_, labels=[label])
            for name, count in sorted(counts[kind].items()):
                family.add_metric([name], count)
            yield family


def _problem_gauge(open_alerts: Mapping[str, int]) -> Metric:
    labels = ["rule", "severity"]
    gauge = GaugeMetricFamily("headwater_problems", "Open built-in alerts.", labels=labels)
    for name, rule in BUILT_IN_RULES.items():
        gauge.add_metric([name, rule.severity], open_alerts.get(name, 0))
    return gauge


def _task_gauges(status: WorkerStatus) -> Iterator[Metric]:
    labels = ["stage", "partition"]
    lag = GaugeMetricFamily("headwater_task_lag_records", "Records not yet read.", labels=labels)
    ready = GaugeMetricFamily("headwater_task_ready", "1 once it is restored.", labels=labels)
    blocked = GaugeMetricFamily(
        "headwater_task_blocked", "1 while it has a problem.", labels=labels
    )
    for task in status.tasks:
        values = [task.stage, str(task.partition)]
        lag.add_metric(values, task.lag)
        ready.add_metric(values, int(task.ready))
        blocked.add_metric(values, int(task.problem is not None))
    yield from (lag, ready, blocked)


def _edge_gauges(edges: list[EdgeStatus]) -> Iterator[Metric]:
    labels = ["edge", "version", "config"]
    info = GaugeMetricFamily("headwater_fleet_edge_info", "Its release and config.", labels=labels)
    refused = GaugeMetricFamily(
        "headwater_fleet_edge_config_refused", "1 when it has refused an edit.", labels=["edge"]
    )
    for it in edges:
        info.add_metric([it.edge, it.health.version, it.health.config or ""], 1)
        refused.add_metric([it.edge], int(it.config_refused is not None))
    yield from (info, refused)


def _sink_gauges(status: WorkerStatus) -> Iterator[Metric]:
    sinks = defaultdict[str, Owing](Owing)
    for task in status.tasks:
        if task.owing:
            sinks[task.stage.removeprefix("sink-")] += task.owing
    name, labels = "headwater_sink_owed", ["sink"]
    owed = GaugeMetricFamily(f"{name}_records", "Records yet to be delivered.", labels=labels)
    age = GaugeMetricFamily(f"{name}_age_seconds", "The age of the oldest.", labels=labels)
    for sink, owing in sorted(sinks.items()):
        owed.add_metric([sink], owing.records)
        age.add_metric([sink], max(0, status.time - (owing.since or status.time)) / 1000)
    yield from (owed, age)


def routes(config: Config, probe: Probe) -> list[web.RouteDef]:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_WorkerCollector(config, probe))

    async def metrics(request: web.Request) -> web.Response:
        return web.Response(body=render(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    return [web.get("/metrics", metrics)]
