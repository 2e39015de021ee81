"""What an edge uses of a config that it shares with the workers and with other edges."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from edge.sources import own_sources
from edge.sources.envelope import Envelope
from models.config import Config
from models.config.formats import AvroOptions, ProtobufOptions
from models.config.loader import LoadedConfig
from models.config.local import Needs, needs_of, needs_of_sinks, sinks_on, taken_by
from models.config.sources import FileSource, HttpSource, MqttSource, RelaySource
from models.config.staleness import stale_after
from models.onnx_files import file_digest

_COMES_WITH_PROTOBUF = "google/protobuf/"
_SEEN_BY_SOURCES = ("format", "fields", "time", "match")  # Of a feed, by `http` and `file`.


def settings_in_use(loaded: LoadedConfig) -> dict[str, Any]:
    """An edit that leaves these as they are needs no restart."""
    config, sources = loaded.config, own_sources(loaded.config)
    kafka, feeds = config.kafka, loaded.document.tree.get("feeds") or {}
    return {
        "name": config.name,
        "problems": config.problems,
        "uplink": config.edge.uplink or (kafka.servers, kafka.tls, kafka.auth),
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
        "formats": {
            name: [list(map(feeds[each].get, _SEEN_BY_SOURCES)) for each in _feeds_of(config, name)]
            for name, it in sources.items()
            if isinstance(it, HttpSource | FileSource)
        },
        "filters": _filter_settings(loaded),
        "alarms": _alarm_settings(loaded),
    }


def filter_config(config: Config) -> Config | None:
    """A copy with the feeds of the sources that this edge filters, if there are any.

    That is all their feeds, as a message is sent if any of them wants it.
    """
    filtered = {source for name in _filtering(config) for source in config.feeds[name].from_}
    direct = [
        it for name in own_sources(config).keys() & filtered for it in _feeds_of(config, name)
    ]
    return _with_feeds(config, needs_of(config, direct).feeds) if direct else None


def files_read_at_start(config: Config) -> list[Path]:
    """Plugins, schemas and models. Lookups are read again whenever they change."""
    runs_feeds = _filtering(config) or sinks_on(config, config.edge.name)
    return [*config.plugins, *_schemas_and_models(config)] if runs_feeds else []


def data_files(config: Config) -> list[Path]:
    """Those that may be fetched with the config."""
    lookups = (config.lookups[name].local_file for name in own_lookups(config))
    return [*_schemas_and_models(config), *filter(None, lookups)]


def own_lookups(config: Config) -> list[str]:
    return sorted(_needs(config).lookups & config.lookups.keys())


def _filter_settings(loaded: LoadedConfig) -> object:
    if not (config := filter_config(loaded.config)):
        return None
    lookups = needs_of(config, _filtering(config)).lookups
    return _written(loaded, feeds=config.feeds, lookups=lookups), _digests(loaded.config)


def _alarm_settings(loaded: LoadedConfig) -> object:
    config = loaded.config
    if not (sinks := sinks_on(config, config.edge.name)):
        return None
    needs = needs_of_sinks(config, sinks)
    parts = {it: getattr(needs, it) for it in ("feeds", "rules", "lookups", "schedules")}
    return (
        _written(loaded, sinks=sinks, **parts),
        needs.sources & own_sources(config).keys(),
        {feed: stale_after(config, feed) for feed in needs.feeds},
        _digests(config),
    )


def _written(loaded: LoadedConfig, **names: Iterable[str]) -> dict[tuple[str, str], object]:
    """Parts by their section, as they are written, since their files lie now here and now there."""
    tree = loaded.document.tree
    return {(it, name): (tree.get(it) or {}).get(name) for it in names for name in names[it]}


def _digests(config: Config) -> list[str]:
    return list(map(file_digest, files_read_at_start(config)))


def _schemas_and_models(config: Config) -> list[Path]:
    """A feed that only shares a source with a filter is decoded, and its models are not run."""
    running, filtering = _needs(config).feeds, filter_config(config)
    decoding = _with_feeds(config, {*running, *(filtering.feeds if filtering else ())})
    schemas = decoding.schema_files(AvroOptions, ProtobufOptions)
    models = _with_feeds(config, running).model_files()
    return [*(it for it in schemas if _COMES_WITH_PROTOBUF not in str(it)), *models]


def _needs(config: Config) -> Needs:
    """All that this edge's filters and sinks rest on."""
    sinks = (config.sinks[name] for name in sinks_on(config, config.edge.name))
    taken = (name for sink in sinks for name in taken_by(config, sink))
    return needs_of(config, [*_filtering(config), *taken])


def _filtering(config: Config) -> list[str]:
    """The feeds whose `edge_filter` this edge applies."""
    own = own_sources(config).keys()
    return [name for name, feed in config.feeds.items() if feed.edge_filter and own & feed.from_]


def _feeds_of(config: Config, source: str) -> list[str]:
    return [name for name, feed in config.feeds.items() if source in feed.from_]


def _with_feeds(config: Config, names: set[str]) -> Config:
    feeds = {name: feed for name, feed in config.feeds.items() if name in names}
    return config.model_copy(update={"feeds": feeds})
