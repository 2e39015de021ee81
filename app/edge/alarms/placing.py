"""Opens an edge's sinks, and winds up those that an edit has removed or pointed elsewhere.

A sink's tables go by its *slot*: its id and its destination. A buzzer that it has turned on in a
slot that the config has lost must still be turned off, from the settings that were stored with it.
"""

from dataclasses import replace

from agents.sinks.expressions import sink_scope
from agents.sinks.inputs import Inputs
from agents.sinks.plan import SinkPlan, plan_sink
from app.changes.sink_facts import address_of
from app.edge.alarms.paging_sink import PagingSink
from app.edge.alarms.problems import undelivered
from app.edge.alarms.queued_sink import QueuedSink
from app.edge.alarms.sinks import SINK_RECORD, SINKS, Host, LocalSink, SinkRecord
from app.edge.alarms.tables import Tables
from app.project import Project
from edge import log
from models.config.document import Document
from models.config.loader import LoadedConfig, Role, load_document
from models.config.sinks import BaseSink, HttpSink, MqttSink, NotifySink
from models.expressions import ExpressionError
from models.extensions import Extensions
from models.faults import ConfigError, UserError
from models.identities import Identities
from models.outputs import stable_id
from models.problems import Reporter


def open_sinks(host: Host, project: Project, extensions: Extensions) -> list[LocalSink]:
    config, identities, sinks = project.config, project.rules.identities, list[LocalSink]()
    shapes = project.feeds.shapes | project.rules.shapes
    for name, sink in config.sinks.items():
        plan = plan_sink(name, config, shapes, extensions, identities)
        slot = _slot(identities.id_of("sink", name), sink)
        kind = PagingSink if isinstance(sink, NotifySink) else QueuedSink
        sinks.append(kind(host, slot, plan, project.loaded.document.tree["sinks"][name]))
    return sinks


def wind_up_others(
    host: Host, loaded: LoadedConfig, extensions: Extensions, sinks: list[LocalSink]
) -> list[QueuedSink]:
    """The stored sinks that are none of these, and still have incidents to end.

    What else one owed goes to its new destination, if it has one.
    """
    leaving, slots = [], {sink.slot for sink in sinks}
    heirs = {sink.record.id: sink for sink in sinks}
    for key, stored in list(host.tables[SINKS].items()):
        if (slot := key.decode()) in slots:
            continue
        record = SINK_RECORD.decode(stored)
        if not (old := _reopened(host, loaded, extensions, slot, record)):
            forget_sink(host.tables, slot)
            continue
        moved = (it for n, it in loaded.config.worker_sinks.items() if record.name in (n, it.was))
        owed = old.wind_up(is_handed_over=any(_slot(record.id, it) == slot for it in moved))
        if heir := heirs.get(record.id):
            heir.give((event, True) for event in owed)
        elif owed:
            why, remedy = "as it was removed", "the workers' topics still have them"
            host.reporter.note(undelivered(record.name, owed, "removed", why, remedy))
        leaving.append(old)
    return leaving


def forget_sink(tables: Tables, slot: str) -> None:
    tables.clear(*(table for table in tables.names() if table.startswith(f"{slot}/")))
    tables.apply(SINKS, [(slot.encode(), None)])


def _slot(id_: str, sink: BaseSink) -> str:
    """People are told nothing by a change of address, so a `notify` sink goes on as it was."""
    place = address_of(sink) if isinstance(sink, MqttSink | HttpSink) else None
    return f"{id_}@{stable_id(place)}"


def _reopened(
    host: Host, loaded: LoadedConfig, extensions: Extensions, slot: str, record: SinkRecord
) -> QueuedSink | None:
    """It takes nothing new, and its failures are no alert: its receiver may well be gone."""
    written = {key: it for key, it in record.written.items() if key != "where"}
    document = Document(loaded.document.file, {"sinks": {record.name: written}}, {})
    try:
        sink = load_document(document, Role.ALL).config.sinks[record.name]
        if isinstance(sink, NotifySink):
            return None
        if _slot(record.id, sink) != slot:
            raise UserError("a variable in its address has changed")
        inputs, scope = Inputs([], record.shape, ()), sink_scope(record.shape, extensions.functions)
        plan = SinkPlan(record.name, sink, inputs, scope, extensions, Identities())
        old = QueuedSink(replace(host, reporter=Reporter()), slot, plan, record.written)
    except (ConfigError, ExpressionError, UserError) as error:
        log.warning("sink %s cannot end what it began before this edit: %s", record.name, error)
        return None
    old.record.id = record.id
    return old
