"""Sums a fleet up by the config and release that its edges run. Pure."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from models.status import EdgeStatus


class EdgeGroup(Struct):
    """The edges that run one config on one release, and have refused the same edit or none."""

    config: str | None  # None from a release that does not report it.
    version: str
    refused: str | None
    edges: list[str]


def edge_groups(edges: Iterable[EdgeStatus]) -> list[EdgeGroup]:
    """The largest first. A silent edge counts with what it last reported."""
    names: defaultdict[tuple[str | None, str, str | None], list[str]] = defaultdict(list)
    for it in sorted(edges, key=lambda it: it.edge):
        names[it.health.config, it.health.version, it.config_refused].append(it.edge)
    groups = (EdgeGroup(*shared, members) for shared, members in names.items())
    return sorted(groups, key=lambda group: -len(group.edges))
