"""`headwater edge`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click
import uvloop

from app.cli.options import config_option
from clients.logs import configure_logs
from edge import log
from edge.service import run_edge
from edge.sources import own_sources
from models.config.loader import LoadedConfig, Role, load_config
from models.config.sources import EdgeSource
from models.faults import ConfigError

if TYPE_CHECKING:
    from feeds.feedset import FeedSet


@click.command("edge")
@config_option()
def command(config_file: Path) -> None:
    """Take messages from devices, spool them and relay them to Kafka."""
    configure_logs()
    loaded = load_config(config_file, Role.EDGE)
    config = loaded.config
    in_sources = (fault for fault in loaded.unset if fault.path[0] == "sources")
    if unset := [fault for fault in in_sources if _runs_here(loaded, str(fault.path[1]))]:
        raise ConfigError(*unset)
    if not own_sources(config):
        log.warning("no source runs on the edge %r; check edge.id and `edges`", config.edge.name)
    uvloop.run(run_edge(config, _filtering_feeds(loaded), loaded.document))


def _runs_here(loaded: LoadedConfig, name: str) -> bool:
    source, edge = loaded.config.sources[name], loaded.config.edge.name
    if not isinstance(source, EdgeSource):
        return False
    if source.edges:
        return any(each == edge or "${" in each for each in source.edges)
    # The loader disables a source that a missing variable spoils, so ask the file.
    written = loaded.document.tree["sources"][name]
    edges = written.get("edges") if isinstance(written, dict) else None
    names = edges if isinstance(edges, list) else [edges]
    return edges is None or any(str(each) == edge or "${" in str(each) for each in names)


def _filtering_feeds(loaded: LoadedConfig) -> "FeedSet | None":
    """An edge that filters nothing loads no feed, format or plugin."""
    if not any(feed.edge_filter for feed in loaded.config.feeds.values()):
        return None
    from app.plugin_loader import load_plugins
    from feeds.feedset import FeedSet

    with loaded.document.locating():
        return FeedSet(loaded.config, load_plugins(loaded))
