"""Puts an edge together from a config. It opens no spool or port, so it can check an edit too."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from app.edge.alarms.setup import local_alarms
from edge.rollout.needs import filter_config
from edge.service import Service
from edge.uplink import make_transport
from models.config.document import Document
from models.config.loader import LoadedConfig, Role, load_document
from models.config.sources import EdgeSource
from models.faults import ConfigError

if TYPE_CHECKING:
    from feeds.feedset import FeedSet


def load_edge_config(document: Document) -> LoadedConfig:
    """Of the sources, only this edge's own need their variables."""
    loaded = load_document(document, Role.EDGE)
    in_sources = (fault for fault in loaded.unset if fault.path[0] == "sources")
    if unset := [fault for fault in in_sources if _runs_here(loaded, str(fault.path[1]))]:
        raise ConfigError(*unset)
    return loaded


def assemble(loaded: LoadedConfig) -> Callable[[], Service]:
    """Raises ConfigError or UserError. What it returns opens the spool."""
    make_transport(loaded.config)  # Unreadable certificates are better refused now.
    feeds, alarms = _filtering_feeds(loaded), local_alarms(loaded)

    def open_service() -> Service:
        return Service(loaded.config, feeds, alarms)

    return open_service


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
    if not (config := filter_config(loaded.config)):
        return None
    from app.plugin_loading.loader import load_plugins
    from feeds.edge_filter import feeds_for_edge

    with loaded.document.locating():
        return feeds_for_edge(config, load_plugins(loaded))
