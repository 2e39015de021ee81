"""What an edge uses of a config that it shares with the workers and with other edges."""

from pathlib import Path
from typing import Any

from edge.sources import own_sources
from edge.sources.envelope import Envelope
from models.config import Config
from models.config.formats import AvroOptions, ProtobufOptions
from models.config.loader import LoadedConfig
from models.config.local import Needs, needs_of, sinks_on, taken_by
from models.config.sources import FileSource, HttpSource, MqttSource, RelaySource

_COMES_WITH_PROTOBUF = "google/protobuf/"


def uplink_of(config: Config) -> object:
    """All the settings that decide whether shipments get through."""
    kafka = config.kafka
    return config.edge.uplink or (kafka.servers, kafka.tls, kafka.auth)


def settings_in_use(loaded: LoadedConfig) -> dict[str, Any]:
    """An edit that leaves these as they are needs no restart."""
    config, sources = loaded.config, own_sources(loaded.config)
    unused = {"kafka", "edge", "sources", "web", "worker", "registry", "watchdog"}
    if not sinks_on(config, config.edge.name):
        unused |= {"rules", "schedules", "inhibit", "sinks"}
    if not _runs_feeds(config):
        unused |= {"lookups", "plugins"}
        if not any(isinstance(it, HttpSource | FileSource) for it in sources.values()):
            unused.add("feeds")  # Only these sources look at the feeds' formats and fields.
    return {name: part for name, part in loaded.document.tree.items() if name not in unused} | {
        "uplink": uplink_of(config),
        "edge": config.edge.model_copy(update={"silent_after": 0}),
        "sources": {name: it.model_copy(update={"edges": None}) for name, it in sources.items()},
        "read alone": {name for name, it in sources.items() if it.edges == [config.edge.name]},
        # Who may speak for whom at a relay rests on the users of the other relays too.
        "relays": {
            name: (it.edges, it.auth and list(it.auth.users), it.speaks_for)
            for name, it in config.sources.items()
            if isinstance(it, RelaySource) and any(own.type == "relay" for own in sources.values())
        },
        "attributes": {
            name: Envelope(it.keep, config, name).summary
            for name, it in sources.items()
            if isinstance(it, HttpSource | MqttSource)
        },
    }


def files_read_at_start(config: Config) -> list[Path]:
    """Plugins, schemas and models. Lookups are read again whenever they change."""
    return [*config.plugins, *_schemas_and_models(config)] if _runs_feeds(config) else []


def data_files(config: Config) -> list[Path]:
    """Those that may be fetched with the config."""
    lookups = (config.lookups[name].local_file for name in own_lookups(config))
    return [*_schemas_and_models(config), *filter(None, lookups)]


def own_lookups(config: Config) -> list[str]:
    """An edge that filters any of its sources loads the lookups of every filter."""
    filtering = _filtering(config) if _filtering_here(config) else []
    return sorted(_needs(config, filtering).lookups & config.lookups.keys())


def _runs_feeds(config: Config) -> bool:
    return bool(_filtering(config) or sinks_on(config, config.edge.name))


def _schemas_and_models(config: Config) -> list[Path]:
    """Where any feed has a filter, an edge compiles them all, and so reads every schema."""
    names = sorted(_needs(config, _filtering_here(config)).feeds)
    own = config.model_copy(update={"feeds": {name: config.feeds[name] for name in names}})
    schemas = (config if _filtering(config) else own).schema_files(AvroOptions, ProtobufOptions)
    return [*(it for it in schemas if _COMES_WITH_PROTOBUF not in str(it)), *own.model_files()]


def _filtering(config: Config) -> list[str]:
    return [name for name, feed in config.feeds.items() if feed.edge_filter]


def _filtering_here(config: Config) -> list[str]:
    own = own_sources(config).keys()
    return [name for name in _filtering(config) if own & config.feeds[name].from_]


def _needs(config: Config, feeds: list[str]) -> Needs:
    """All that these feeds, and this edge's own sinks, rest on."""
    sinks = (config.sinks[name] for name in sinks_on(config, config.edge.name))
    taken = (name for sink in sinks for name in taken_by(config, sink))
    return needs_of(config, [*feeds, *taken])
