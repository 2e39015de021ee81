"""What of Faust cannot keep the guarantee, or would do nothing here, each with the way round."""

from collections.abc import Mapping
from typing import Any

from models.faults import UserError

NOACK = (
    "noack would part an event from its offset; use take, which holds events until the agent has "
    "finished them, or keep unfinished work in a table"
)
JOIN = (
    "streams cannot be joined or combined; read both with app.topic(A, B), or have one agent fill "
    "a table that another reads"
)
ASK = (
    "an agent cannot be asked for a reply, since it would get the request only after a commit; "
    "use agent.send(..., reply_to=TOPIC), and read TOPIC with another agent"
)
OWN_STREAM = "only an agent can read a topic; put the loop in a function under @app.agent(topic)"
MEMORY_CHANNEL = (
    "an agent must read a topic, since a memory channel loses its events in a crash; use "
    "app.topic(NAME), or @app.agent() with no channel"
)
SEND_SOON = (
    "send_soon works in an agent or an on_window_close, on a topic that is named at import; "
    "elsewhere use `await topic.send(...)`"
)
UNTYPED_COPY = "say how the copy of a feed or a rule is read; give app.topic(NAME, value_type=...)"
GLOBAL_TABLE = (
    "a global table would differ from worker to worker; use app.Table, and for data that every "
    "worker needs, use a lookup"
)
SENSORS = (
    "Faust's sensors, monitors and tracers are not called; read /metrics, or count and trace in "
    "the agent itself"
)
NAMELESS_GROUP = "group_by with a function needs name=..., which names its topic"
SECOND_APP = (
    "a faust.App of the plugin's own would never run; write `from app.plugin import app` in its "
    "place, and put its settings in the config"
)
SETTINGS = "put Kafka's and the web server's settings in the config, under `kafka` and `web`"
OWN_SERVER = "the worker's web server cannot be replaced; add pages to it with @app.page"
LIVE_CHECK = "LiveCheck is not available; test rules with `headwater test`, and set `watchdog`"
TABLE_IN_COMMAND = "a command holds no table's rows; ask a worker for /api/tables"
TOO_LATE = "an agent or a task must be defined at import; import its module at the plugin's top"
COMMIT = "offsets are committed with each event's results; remove this call"

_RESTORED = "tables are restored from NAME.plugins-state; leave it out"
TOPIC_OPTIONS = {
    "pattern": "name each topic",
    "maxsize": "events are fetched as the agent needs them; leave it out",
    "replicas": "set kafka.replication in the config",
}
TABLE_OPTIONS = {
    "store": "tables are held in memory, and " + _RESTORED,
    "options": "tables are held in memory, and " + _RESTORED,
    "changelog_topic": "to publish a table's changes, send them to a topic from the agent",
    "extra_topic_configs": _RESTORED,
    "on_changelog_event": "use on_recover, or act in the agent that changes the table",
    "recovery_buffer_size": _RESTORED,
    "standby_buffer_size": "there are no standbys; leave it out",
    "use_partitioner": "a row belongs to its event's partition; use group_by, or send to an agent",
    "synchronize_all_active_partitions": "use a lookup",
    "is_global": "use a lookup",
    "schema": "give key_type and value_type",
    "start_manager": "send the change to an agent that makes it",
    "manager_topic_name": "send the change to an agent that makes it",
    "manager_topic_suffix": "send the change to an agent that makes it",
}
AGENT_OPTIONS = {
    "supervisor_strategy": "an agent that raises is always started again; leave it out",
}
# The settings that are read by the parts of Faust which still run.
HEEDED_SETTINGS = frozenset(
    {"key_serializer", "value_serializer", "timezone", "topic_partitions", "Schema", "HttpClient"}
    | {"cache", "web_cors_options", "table_cleanup_interval"}
)


def refuse_options(call: str, options: Mapping[str, Any], refused: Mapping[str, str]) -> None:
    for name, way_round in refused.items():
        if options.get(name):
            raise UserError(f"{call} cannot take {name}: {way_round}")
