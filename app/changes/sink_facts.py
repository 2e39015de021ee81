"""What a deployment stores of a sink, for its tasks and for the next edit. Pure."""

from pathlib import PurePath

from agents.sinks.inputs import input_id, inputs_of, kind_of
from app.project import Project
from models.config.remote import RemotePath
from models.config.sinks import (
    ALERTS,
    FilesSink,
    MqttSink,
    NotifySink,
    PluginSink,
    SqlSink,
    WebSink,
)
from models.history import Part
from models.identities import Identities
from models.outputs import stable_id
from models.sink_starts import as_facts, carried_over, since_of

# Each is a digest, as an address may be a secret.
SERVER = "server"  # Its database, folder or host.
TABLE = "table"
PLACE = "place"  # Exactly where it writes.
COLUMNS = "columns"
WHERE = "where"
START = "start"
ON_EDGE = "on_edge"  # No digest. Only a sink with `run_on: edge` has it.


def sink_facts(
    project: Project, name: str, identities: Identities, before: Part | None, since: int
) -> dict[str, str]:
    """`since` is the time for the inputs that it did not have before."""
    config, sink = project.config, project.config.sinks[name]
    inputs = (input_id(each, kind_of(each, sink, config), identities) for each in sink.from_)
    server, address = _destination(project, name)
    table = columns = None
    if isinstance(sink, SqlSink):
        table = sink.table or identities.first_name("sink", name)
        shapes = project.feeds.shapes | project.rules.shapes
        if {*shapes, ALERTS}.issuperset(sink.from_):  # A command has not checked the sinks.
            taken = inputs_of(sink, config, shapes, identities)
            columns = taken.shape, taken.envelope, sink.upsert
    facts = {
        SERVER: server,
        TABLE: table,
        PLACE: (server, address, table),
        COLUMNS: columns,
        WHERE: sink.where,
        START: sink.start,
    }
    digests = {fact: stable_id(value) for fact, value in facts.items()}
    if sink.runs_on_edge:  # No worker takes its inputs, so each is new to one that later does.
        return digests | {ON_EDGE: "true"}
    return digests | as_facts(carried_over(since_of(before), inputs, since))


def _destination(project: Project, name: str) -> tuple[object, object]:
    """Its server, and the address there."""
    sink, written = project.config.sinks[name], project.loaded.document.tree["sinks"][name]
    if isinstance(sink, FilesSink) and isinstance(sink.path, RemotePath):
        return (str(sink.path), sink.s3 and sink.s3.endpoint), None
    if isinstance(sink, FilesSink):
        return _file(str(written["path"]), str(sink.path)), None
    if isinstance(sink, PluginSink):
        return sink.type, repr(sorted(sink.options.items()))
    (scheme, host), (path, topic) = address_of(sink)
    if scheme == "sqlite":
        return _file(str(written["url"]), sink.url.get_secret_value()), None
    if isinstance(sink, SqlSink):
        return (host, path.partition("?")[0]), None
    return (scheme, host), (path, topic)


def address_of(
    sink: SqlSink | WebSink | MqttSink | NotifySink,
) -> tuple[tuple[str, str], tuple[str, str | None]]:
    """Its scheme and host, and its path and topic. A password could be guessed from a digest."""
    scheme, _, rest = sink.url.get_secret_value().partition("://")
    host, _, path = rest.rpartition("@")[2].partition("/")
    return (scheme, host), (path, getattr(sink, "topic", None))


def _file(written: str, whole: str) -> str:
    """As written, so that a copy of the config in another folder does not look like an edit."""
    return whole if "${" in written else str(PurePath(written))
