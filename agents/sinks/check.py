"""Every fault in the `sinks` section that takes the feeds, rules or plugins to find."""

import inspect
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from agents.sinks.check_inhibit import check_inhibit
from agents.sinks.columns import SinkColumn
from agents.sinks.expressions import template
from agents.sinks.inputs import takes_alerts
from agents.sinks.plan import SinkPlan, plan_sink
from agents.sinks.services import load_service
from clients.remote import check_ca, require_library
from clients.sql import require_driver
from clients.tls import tls_context
from models.config import Config
from models.config.remote import RemotePath
from models.config.rules import Rule
from models.config.sinks import (
    ALERTS,
    BUILT_IN_SINKS,
    Addressing,
    AlertmanagerSink,
    FilesSink,
    MqttSink,
    NotifySink,
    PluginSink,
    SqlSink,
    WebSink,
)
from models.expressions import ExpressionError
from models.extensions import Extensions
from models.extras import require_installed
from models.faults import Fault, UserError, suggest
from models.shapes import Shape

_EXPRESSION = re.compile(r"\{[^{}]*\}")
_LABEL = re.compile(r"labels\.(\w+)")
_TEMPLATES = ("title", "message", "topic", "name")
# Not ${NAME}, which is the environment's, and not JSON.
_LIKE_A_TEMPLATE = re.compile(r"(?<!\$)\{\s*([A-Za-z_]\w*)[^{}]*\}")
_CREDENTIALS = re.compile(r"(?<=://)[^/?]*@")
_ENVELOPE = ("key", "time", "feed", "meta")
_ONE_EACH = "write a sink for each value, and choose its records with `where`"
_BY_LOOKUP = "take addresses from a lookup with `to`, or "

_Found = Iterator[tuple[str, ...]]  # The key, the problem, the remedy, and the fault's `names`.


def check_sinks(
    config: Config, shapes: Mapping[str, Shape], extensions: Extensions, *, for_worker: bool = False
) -> list[Fault]:
    """A worker needs neither the drivers nor the certificates of a sink that edges run."""
    faults = list(check_inhibit(config))
    for name in config.sinks:
        found = list(_origins(name, config, shapes))
        if not found:
            plan = plan_sink(name, config, shapes, extensions)
            faults += _expressions(plan)
            found = [*_literals(plan)]
            if not found and not (for_worker and plan.sink.runs_on_edge):
                found = [*_needs(plan), *_options(plan, config)]
        for key, problem, remedy, *names in found:
            faults.append(Fault(("sinks", name, key), problem, remedy, names=tuple(names)))
    return faults


def _origins(name: str, config: Config, shapes: Mapping[str, Shape]) -> _Found:
    sink = config.sinks[name]
    for origin in sink.from_:
        rule = config.rules.get(origin)
        if origin != ALERTS and origin not in shapes:
            remedy = suggest(origin, [ALERTS, *shapes])
            yield "from", f"no feed or rule is named {origin!r}", remedy, origin
        elif rule and _keeps_rows(rule) and not takes_alerts(sink, rule):
            problem = f"the rows of {origin!r}, one for each reading, are not written to Kafka"
            yield "from", problem, "give that rule a `topic`, or take `alerts`"


def _keeps_rows(rule: Rule) -> bool:
    return bool(rule.window and (rule.window.sliding or rule.window.last) and not rule.topic)


def _expressions(plan: SinkPlan) -> Iterator[Fault]:
    keys = () if isinstance(plan.sink, PluginSink) else _TEMPLATES
    for key in ("where", "to", *keys):
        try:
            if key == "where":
                plan.where()
            elif key == "to":
                plan.address_keys()
            elif text := getattr(plan.sink, key, None):
                template(text, plan.scope)
        except ExpressionError as error:
            yield error.at(("sinks", plan.name, key))


def _literals(plan: SinkPlan) -> _Found:
    """Settings that look like templates, and would be used as they are written."""
    sink, fields = plan.sink, {*plan.inputs.shape, *_ENVELOPE}
    if isinstance(sink, PluginSink):
        return
    url = sink.url.get_secret_value() if hasattr(sink, "url") else ""
    # Braces are ordinary in a password or a header, so there they count only around a field.
    settings: list[tuple[str, str, bool]] = [
        ("url", _CREDENTIALS.sub("", url), True),
        ("url", url, False),
        ("table", getattr(sink, "table", None) or "", True),
        ("path", str(getattr(sink, "path", "")), False),
        ("username", getattr(sink, "username", None) or "", False),
        *(("headers", v.get_secret_value(), False) for v in getattr(sink, "headers", {}).values()),
    ]
    found = {
        key: match[1]
        for key, text, any_name in settings
        for match in _LIKE_A_TEMPLATE.finditer(text)
        if any_name or match[1] in fields
    }
    for key, name in found.items():
        shown = f"{{{name}...}}" if name in fields else "what is in braces"
        remedy = _ONE_EACH + ("; a brace that is meant is written %7B" if key == "url" else "")
        remedy = _BY_LOOKUP * isinstance(sink, NotifySink) + remedy
        yield key, f"`{key}` is no template, so {shown} would be used as it is written", remedy


def _needs(plan: SinkPlan) -> _Found:
    """Drivers and certificates."""
    try:
        match sink := plan.sink:
            case SqlSink():
                require_driver(sink.url)
            case FilesSink():
                if sink.format in ("parquet", "orc"):
                    require_installed("pyarrow", "files")
                if isinstance(sink.path, RemotePath):
                    require_library(sink.path)
                    check_ca(sink.s3)
            case WebSink() | MqttSink() if sink.tls:
                tls_context(sink.tls)
    except UserError as error:
        yield "tls" if isinstance(sink, WebSink | MqttSink) else "type", str(error), ""


def _options(plan: SinkPlan, config: Config) -> _Found:
    match sink := plan.sink:
        case SqlSink():
            yield from _sql(sink, plan.columns(flat=True))
        case FilesSink():
            yield from _files(sink, plan)
        case NotifySink():
            yield from _notify(sink, plan, config)
        case AlertmanagerSink():
            for one in (each for each in plan.inputs.each if each.kind != "alerts"):
                remedy = "take `alerts`, or a rule that has a `when`"
                yield "from", f"{one.name!r} gives {one.kind}, and no alerts", remedy
        case MqttSink() if not sink.topic or set(_EXPRESSION.sub("", sink.topic)) & set("+#\0"):
            yield "topic", "a message cannot be sent to this topic", "name one without + and #"
        case PluginSink():
            yield from _plugin(sink, plan.extensions)


def _sql(sink: SqlSink, columns: list[SinkColumn]) -> _Found:
    yield from _clashes(columns)
    names = [column.name for column in columns]
    for key in sink.upsert:
        if key not in names:
            yield "upsert", f"there is no column {key!r}", suggest(key, names), key


def _clashes(columns: list[SinkColumn]) -> _Found:
    for name, count in Counter(column.name.lower() for column in columns).items():
        if count > 1:
            fields = " and ".join(".".join(c.path) for c in columns if c.name.lower() == name)
            yield "from", f"{fields} would share the column {name!r}", "rename one of them"


def _files(sink: FilesSink, plan: SinkPlan) -> _Found:
    shape = plan.inputs.shape
    contents = [name for name, type_ in shape.items() if type_ in ("bytes", "str")]
    if sink.format not in ("raw", "flowfile"):
        for key in ("content", "name"):
            if getattr(sink, key):
                yield key, f"{sink.format} files take no `{key}`", "remove it"
        if sink.format != "jsonl":
            yield from _clashes(plan.columns(flat=sink.format == "csv"))
    elif sink.content and sink.content not in contents:
        problem = f"{sink.content!r} is no field of bytes or text"
        yield "content", problem, suggest(sink.content, contents)
    elif sink.format == "raw" and not plan.content_field(sink):
        yield "format", "which field to write is unclear", "name it with `content`", "content"


def _notify(sink: NotifySink, plan: SinkPlan, config: Config) -> _Found:
    try:
        # Better a slower check than to learn of a mistyped pager from the first alert.
        if "${" not in sink.url.get_secret_value():
            load_service(sink.url)
    except UserError as error:
        yield "url", str(error), ""
    if sink.to:
        yield from _addressing(sink.to, plan, config)
    if sink.during and sink.during not in config.schedules:
        problem = f"no schedule is named {sink.during!r}"
        yield "during", problem, suggest(sink.during, config.schedules)
    if sink.repeat and all(one.kind != "alerts" for one in plan.inputs.each):
        yield "repeat", "only an alert can be repeated", "remove it, or take `alerts`"


def _addressing(to: Addressing, plan: SinkPlan, config: Config) -> _Found:
    if (lookup := config.lookups.get(to.lookup)) is None:
        remedy = suggest(to.lookup, config.lookups)
        yield "to", f"no lookup is named {to.lookup!r}", remedy, to.lookup
        return
    if lookup.has_zones:
        yield "to", f"the zones of {to.lookup!r} are shown on the map", "keep addresses in a table"
        return
    keys = lookup.key or []
    if len(to.by) != len(keys):
        problem = f"the key of {to.lookup!r} is {', '.join(keys)}"
        yield "to", problem, "give `by` one expression for each of its columns"
    if to.column in keys:
        yield "to", f"{to.column!r} is the lookup's key", "name the column of addresses"
    elif lookup.of_addresses(to.column).fields[to.column].type != "str":
        yield "to", f"the column {to.column!r} is not text", "give it the type str"
    if all(one.kind == "alerts" for one in plan.inputs.each):
        rules = [config.rules[name] for name in plan.sink.from_ if name in config.rules]
        known = {label for rule in rules for label in rule.labels}
        # A built-in alert may have any edge's tag as a label, so `alerts` cannot be checked.
        for text in () if ALERTS in plan.sink.from_ else to.by:
            if (label := _LABEL.fullmatch(text)) and label[1] not in known:
                yield "to", f"its alerts have no label {label[1]!r}", "add it to their `labels`"


def _plugin(sink: PluginSink, extensions: Extensions) -> _Found:
    if sink.type not in extensions.sinks:
        problem = f"unknown type {sink.type!r}" if sink.type else "'type' is missing"
        yield "type", problem, suggest(sink.type, [*BUILT_IN_SINKS, *extensions.sinks])
        return
    added = extensions.sinks[sink.type]
    if not inspect.isclass(added) or not inspect.iscoroutinefunction(getattr(added, "write", None)):
        yield "type", f"{sink.type!r} is no sink", "make it a class with `async def write`"
        return
    signature = inspect.signature(added)
    try:
        signature.bind(**sink.options)
    except TypeError as error:
        absent = sorted(signature.parameters.keys() - sink.options.keys())
        options = ", ".join(signature.parameters) or "none"
        yield "type", f"the sink {sink.type!r}: {error}", f"its options are {options}", *absent
