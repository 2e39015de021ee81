"""A sink's config, compiled. `check` reports its faults, and the worker runs it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from agents.sinks.columns import SinkColumn, columns_of
from agents.sinks.expressions import OfBlock, Template, condition, sink_scope, template, texts
from agents.sinks.files.folder import Folder
from agents.sinks.files.formats import FlowFiles, Raw, table_layout
from agents.sinks.files.naming import file_ending, partition_folders, safe_name
from agents.sinks.inputs import Inputs, inputs_of
from agents.sinks.interface import Sink
from agents.sinks.replaced import Owner
from agents.sinks.wording import PageWording
from models.config import Config
from models.config.sinks import (
    BaseSink,
    FilesSink,
    HttpSink,
    MqttSink,
    NotifySink,
    PluginSink,
    SqlSink,
)
from models.expressions import Scope
from models.extensions import Extensions
from models.shapes import Shape


@dataclass(frozen=True, slots=True)
class SinkPlan:
    """One sink's config with its inputs resolved, from which its filter and writer are built."""

    name: str
    sink: BaseSink
    inputs: Inputs
    scope: Scope
    extensions: Extensions

    def where(self) -> OfBlock | None:
        return condition(self.sink.where, self.scope) if self.sink.where else None

    @property
    def owner(self) -> Owner:
        return Owner(self.name, {one.name: one.name for one in self.inputs.each})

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

                table = sink.table or self.name
                return SqlWriter(sink.url, table, self.columns(flat=True), sink.upsert, self.owner)
            case HttpSink():
                from agents.sinks.http import HttpWriter

                return HttpWriter(sink)
            case MqttSink():
                from agents.sinks.mqtt import MqttWriter, topic_level

                payload = None if sink.message is None else texts(sink.message, self.scope)
                return MqttWriter(sink, texts(sink.topic, self.scope, topic_level), payload)
            case NotifySink():
                from agents.sinks.notify import escape_for, notify_writer

                escape = escape_for(sink.url)
                title, message = (self._template(t, escape) for t in (sink.title, sink.message))
                return notify_writer(sink.url, PageWording(escape, title, message))
            case FilesSink():
                return self.folder(sink)
        assert isinstance(sink, PluginSink)
        added = self.extensions.sinks[sink.type]
        # A plugin's class need not name Sink as its base to have Sink's defaults.
        built: Sink = type(added.__name__, (added, Sink), {})(**sink.options)
        return built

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
    name: str, config: Config, shapes: Mapping[str, Shape], extensions: Extensions
) -> SinkPlan:
    sink = config.sinks[name]
    inputs = inputs_of(sink, config, shapes)
    return SinkPlan(name, sink, inputs, sink_scope(inputs.shape, extensions.functions), extensions)
