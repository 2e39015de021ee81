"""A sink's config, compiled. `check` reports its faults, and the worker runs it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import SecretStr

from agents.sinks.columns import SinkColumn, columns_of
from agents.sinks.expressions import OfBlock, Template, condition, sink_scope, template, texts
from agents.sinks.files.folder import Folder
from agents.sinks.files.formats import FlowFiles, Raw, table_layout
from agents.sinks.files.naming import file_ending, partition_folders, safe_name
from agents.sinks.inputs import Inputs, SinkInput, input_id, inputs_of
from agents.sinks.interface import Sink
from agents.sinks.notify import NotifyWriter, escape_for, notify_writer
from agents.sinks.replaced import Owner
from agents.sinks.wording import PageWording
from models.config import Config
from models.config.sinks import (
    AlertmanagerSink,
    BaseSink,
    FilesSink,
    HttpSink,
    MqttSink,
    NotifySink,
    PluginSink,
    SqlSink,
)
from models.expressions import Scope, check
from models.extensions import Extensions
from models.history import Kind
from models.identities import Identities
from models.readings import Reading
from models.shapes import Shape
from models.sink_starts import InputId, InputKind


@dataclass(frozen=True, slots=True)
class SinkPlan:
    """One sink's config with its inputs resolved, from which its filter and writer are built."""

    name: str
    sink: BaseSink
    inputs: Inputs
    scope: Scope
    extensions: Extensions
    identities: Identities

    def where(self) -> OfBlock | None:
        return condition(self.sink.where, self.scope) if self.sink.where else None

    @property
    def owner(self) -> Owner:
        id_of, names_of = self.identities.id_of, self.identities.names_of
        kinds: dict[str, Kind] = {
            one.name: "feed" if one.kind == "readings" else "rule" for one in self.inputs.each
        }
        ids = {
            old: id_of(kind, name) for name, kind in kinds.items() for old in names_of(kind, name)
        }
        return Owner(id_of("sink", self.name), ids)

    @property
    def table(self) -> str:
        """Of a `sql` sink. One that is named after its sink stays through a rename."""
        return getattr(self.sink, "table", None) or self.identities.first_name("sink", self.name)

    def id_of(self, one: SinkInput) -> InputId:
        return input_id(one.name, one.kind, self.identities)

    def starts_now(self, kind: InputKind) -> bool:
        """Whether it leaves out what an input of this kind held before the sink took it."""
        if self.sink.start:
            return self.sink.start == "now"
        is_webhook = isinstance(self.sink, HttpSink) and kind == "alerts"
        return is_webhook or isinstance(self.sink, MqttSink | NotifySink | AlertmanagerSink)

    def columns(self, *, flat: bool) -> list[SinkColumn]:
        return columns_of(self.inputs.shape, self.inputs.envelope, flat=flat)

    def content_field(self, sink: FilesSink) -> str | None:
        binary = [name for name, type_ in self.inputs.shape.items() if type_ == "bytes"]
        return sink.content or (binary[0] if len(binary) == 1 else None)

    def build(self) -> Sink:
        """It connects at its first write. Only now is its driver imported."""
        match sink := self.sink:
            case SqlSink():
                from agents.sinks.sql import SqlWriter

                columns = self.columns(flat=True)
                return SqlWriter(sink.url, self.table, columns, sink.upsert, self.owner)
            case HttpSink():
                from agents.sinks.http import HttpWriter

                return HttpWriter(sink)
            case AlertmanagerSink():
                from agents.sinks.alertmanager import AlertmanagerWriter

                return AlertmanagerWriter(sink)
            case MqttSink():
                from agents.sinks.mqtt import MqttWriter, topic_level

                payload = None if sink.message is None else texts(sink.message, self.scope)
                return MqttWriter(sink, texts(sink.topic, self.scope, topic_level), payload)
            case NotifySink():
                return self.notifier(sink.url)
            case FilesSink():
                return self.folder(sink)
        assert isinstance(sink, PluginSink)
        added = self.extensions.sinks[sink.type]
        # A plugin's class need not name Sink as its base to have Sink's defaults.
        built: Sink = type(added.__name__, (added, Sink), {})(**sink.options)
        return built

    def notifier(self, url: SecretStr, to: str = "") -> NotifyWriter:
        """For one address of a `notify` sink. `to` is that address as it is sealed."""
        sink, escape = self.sink, escape_for(url)
        assert isinstance(sink, NotifySink)
        title, message = (self._template(text, escape) for text in (sink.title, sink.message))
        return notify_writer(url, PageWording(escape, title, message), to)

    def address_keys(self) -> list[Callable[[Reading], Any]]:
        """The expressions in a `notify` sink's `to.by`."""
        to = self.sink.to if isinstance(self.sink, NotifySink) else None
        return [check(text, self.scope).function for text in to.by] if to else []

    def folder(self, sink: FilesSink) -> Folder:
        shape, content = self.inputs.shape, self.content_field(sink)
        folder_of = partition_folders(sink.partition, shape)
        name, folder = self._template(sink.name, str), partial(Folder, sink, self.owner)
        if sink.format == "raw":
            return folder(Raw(content or ""), folder_of, partial(file_ending, name))
        if sink.format == "flowfile":
            safe = (lambda reading: safe_name(name(reading))) if name else None
            return folder(FlowFiles(content, shape, safe), folder_of)
        return folder(table_layout(sink.format, shape, self.inputs.envelope), folder_of)

    def _template(self, text: str | None, escape: Callable[[str], str]) -> Template | None:
        return None if text is None else template(text, self.scope, escape)


def plan_sink(
    name: str,
    config: Config,
    shapes: Mapping[str, Shape],
    extensions: Extensions,
    identities: Identities | None = None,
) -> SinkPlan:
    sink = config.sinks[name]
    identities = identities or Identities.as_written(config)
    inputs = inputs_of(sink, config, shapes, identities)
    scope = sink_scope(inputs.shape, extensions.functions)
    return SinkPlan(name, sink, inputs, scope, extensions, identities)
