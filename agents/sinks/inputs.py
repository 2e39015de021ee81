"""What a sink's `from` names, and the fields that its events have."""

from collections.abc import Mapping
from dataclasses import dataclass

from agents.sinks.interface import Event
from models.config import Config
from models.config.rules import Rule
from models.config.sinks import ALERTS, AlertmanagerSink, BaseSink, NotifySink
from models.identities import Identities
from models.outputs import Alert
from models.shapes import Shape, merged_shape
from models.sink_starts import InputId, InputKind

# Of any rule's alerts. Those of one rule have its own types in `values` and `labels`.
ALERT_SHAPE: Shape = {
    **dict.fromkeys(("id", "rule", "state", "severity", "message", "reason"), "str"),
    "since": "time",
    "delay_ms": "int",
    **dict.fromkeys(("values", "labels", "steps"), "any"),
}
_ENVELOPE_OF_OUTPUTS = ("key", "time")


@dataclass(frozen=True, slots=True)
class SinkInput:
    """One entry of a sink's `from`: a feed's readings, a rule's window rows, or alerts."""

    name: str
    kind: InputKind
    shape: Shape


@dataclass(frozen=True, slots=True)
class Inputs:
    """All that one sink takes, with their fields merged into one shape."""

    each: list[SinkInput]
    shape: Shape  # Every field of any of them.
    envelope: tuple[str, ...]  # The parts of a reading that a table holds beside its fields.


def inputs_of(
    sink: BaseSink, config: Config, shapes: Mapping[str, Shape], identities: Identities
) -> Inputs:
    """Every name in its `from` must be known."""
    each = [_input(name, sink, config, shapes) for name in dict.fromkeys(sink.from_)]
    for one in each:
        # Only a rule that has been rebuilt can have such rows, so other tables need no such column.
        if one.kind == "rows" and (part := identities.parts.rule.get(one.name)) and part.edited:
            one.shape.setdefault("partial", "bool")
    shape = merged_shape((one.shape for one in each), widen=True)
    origin = ("feed",) if len(each) > 1 and any(one.kind != "alerts" for one in each) else ()
    flags = ("flags",) if any(one.kind == "readings" for one in each) else ()
    return Inputs(each, shape, (*origin, "key", "time", *flags))


def takes_alerts(sink: BaseSink, rule: Rule) -> bool:
    """A person who is told of a window rule wants its alerts, and not a message for each row."""
    return not rule.window or bool(rule.when and isinstance(sink, NotifySink | AlertmanagerSink))


def kind_of(name: str, sink: BaseSink, config: Config) -> InputKind:
    """What the sink takes of one name in its `from`."""
    if (rule := config.rules.get(name)) is None:
        return "alerts" if name == ALERTS else "readings"
    return "alerts" if takes_alerts(sink, rule) else "rows"


def input_id(name: str, kind: InputKind, identities: Identities) -> InputId:
    """Of a feed or rule, under any of its names."""
    return InputId(kind, identities.id_of("feed" if kind == "readings" else "rule", name))


def input_of(event: Event, identities: Identities) -> InputId:
    if event.output is None:
        return input_id(event.reading.feed, "readings", identities)
    return input_id(
        event.output.rule, "alerts" if isinstance(event.output, Alert) else "rows", identities
    )


def _input(name: str, sink: BaseSink, config: Config, shapes: Mapping[str, Shape]) -> SinkInput:
    kind, rule = kind_of(name, sink, config), config.rules.get(name)
    if kind == "readings":
        return SinkInput(name, kind, shapes[name])
    if rule is None or (rule.window and kind == "alerts"):
        return SinkInput(name, kind, ALERT_SHAPE)
    shape = {field: t for field, t in shapes[name].items() if field not in _ENVELOPE_OF_OUTPUTS}
    if kind == "rows":
        computed = {field: shapes[name][field] for field in rule.compute}
        return SinkInput(name, kind, shape | computed)
    return SinkInput(name, kind, shape | ({"steps": "any"} if rule.pattern else {}))
