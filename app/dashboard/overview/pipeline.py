"""What the config says of the pipeline's shape. No address or secret is part of it."""

import io
from typing import Any

from msgspec import Struct
from ruamel.yaml import YAML

from app.dashboard.charts.plots import Panel, Plot
from app.dashboard.views.positions import position_fields
from app.project import Project
from models.config.rules import Rule, Window
from models.problems import BUILT_IN_RULES
from models.times import format_duration


class _Node(Struct, rename={"from_": "from"}):
    """One node of the pipeline's graph, with the nodes that it reads from."""

    name: str
    type: str
    from_: list[str]


class FeedNode(_Node):
    """A feed in the pipeline's graph, with its fields."""

    enriched_from: list[str]
    fields: dict[str, Any]
    key: str | None  # This and `time` name the fields that repeat a reading's own.
    time: str | None
    position: tuple[str, str] | None


class WindowSummary(Struct):
    """A rule's window, and the columns of its rows."""

    text: str
    size_ms: int
    rolling: bool  # A row for each reading.
    columns: list[str]


class RuleNode(_Node):
    """A rule in the pipeline's graph, with its definition and its charts."""

    severity: str
    raises: bool
    labels: list[str]
    window: WindowSummary | None
    devices_in: str | None  # The feed whose devices its keys are.
    charts: list[Panel]
    definition: str  # As written, with no variable filled in.


class SinkNode(_Node):
    """A sink in the pipeline's graph. The workers count nothing for one that edges run."""

    run_on: str


class PipelineGraph(Struct):
    """The config as a graph of sources, feeds, rules and sinks."""

    name: str
    tiles: str | None
    tiles_credit: str
    sources: list[_Node]
    feeds: list[FeedNode]
    rules: list[RuleNode]
    sinks: list[SinkNode]
    built_in_rules: list[str]
    tables: list[str]  # The plugins'.


def describe(project: Project) -> PipelineGraph:
    config = project.config
    return PipelineGraph(
        name=config.name,
        tiles=config.web.tiles,
        tiles_credit=config.web.tiles_credit,
        sources=[_Node(name, source.type, []) for name, source in config.sources.items()],
        feeds=[_feed(project, name) for name in project.feeds.shapes],
        rules=[_rule(project, name) for name in config.rules],
        sinks=[SinkNode(name, it.type, it.from_, it.run_on) for name, it in config.sinks.items()],
        built_in_rules=list(BUILT_IN_RULES),
        tables=sorted(project.extensions.app.tables) if project.extensions.app else [],
    )


def _feed(project: Project, name: str) -> FeedNode:
    shape = project.feeds.shapes[name]
    if (plan := project.feeds.plans.get(name)) is None:
        return FeedNode(name, "built-in", [], [], dict(shape), None, None, None)
    feed, key = plan.config, plan.key or plan.format_key
    parent = _feed(project, plan.parents[0]) if plan.parents else None
    time = plan.decoder.time.only_field if plan.decoder and plan.decoder.time else None
    return FeedNode(
        name=name,
        type=feed.format_name if plan.sources else "derived",
        from_=feed.from_,
        enriched_from=[step.reference_feed for step in feed.enrich.values() if step.reference_feed],
        fields=dict(shape),
        key=key.text if key and key.text in shape else None,
        time=time or (parent.time if parent else None),
        position=position_fields(shape),
    )


def _rule(project: Project, name: str) -> RuleNode:
    rule = project.config.rules[name]
    kinds = ("window", "pattern", "silent_for", "changed", "unusual")
    from_feed = rule.from_[0] in project.feeds.shapes and not rule.by
    return RuleNode(
        name=name,
        type=next((kind for kind in kinds if getattr(rule, kind)), "when"),
        from_=rule.from_,
        severity=rule.severities[0],
        raises=bool(rule.when or not rule.window),
        labels=list(rule.labels),
        window=_window(rule, rule.window) if rule.window else None,
        devices_in=rule.from_[0] if from_feed else None,
        charts=Plot(project.rules.plans[name]).panels,
        definition=_as_yaml({name: project.loaded.document.tree["rules"][name]}),
    )


def _window(rule: Rule, window: Window) -> WindowSummary:
    size = window.length
    if window.last:
        text = f"The last {window.last} readings"
    elif window.calendar:
        text = f"Each {window.calendar} in {window.zone or 'UTC'}"
        text += f", from {window.starts}" if window.starts else ""
    elif window.session:
        text = f"Sessions that end after a gap of {format_duration(size)}"
    elif window.every:
        text = f"Windows of {format_duration(size)}, one every {format_duration(window.every)}"
    else:
        text = f"{'Sliding' if window.sliding else 'Tumbling'} windows of {format_duration(size)}"
    return WindowSummary(text, size, bool(window.last or window.sliding), list(rule.compute))


def _as_yaml(tree: Any) -> str:
    yaml, written = YAML(), io.StringIO()
    yaml.width = 200
    yaml.indent(sequence=4, offset=2)
    yaml.dump(tree, written)
    return written.getvalue()
