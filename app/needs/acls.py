"""The permissions that each kind of process needs. Pure."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from app.needs.topics import Usage
from models.topics import Topic, Topics, repartition_id, sink_group

Resource = Literal["topic", "group", "transactional-id"]

_SEE = ("Describe", "DescribeConfigs")


class Grant(NamedTuple):
    """Operations to allow on one resource, or on all whose names begin so."""

    resource: Resource
    name: str
    operations: tuple[str, ...]
    is_prefix: bool = False


def grants_for(role: str, usage: Usage, replays: Iterable[Topic] = ()) -> list[Grant]:
    """`replays` are the topics that `replay --into` is to write."""
    found = list(ROLES[role](usage))
    if role == "cli":
        found += [Grant("topic", topic.name, (*_SEE, "Read", "Write")) for topic in replays]
    merged: defaultdict[Grant, dict[str, None]] = defaultdict(dict)
    for grant in found:
        merged[grant._replace(operations=())] |= dict.fromkeys(grant.operations)
    return [grant._replace(operations=tuple(names)) for grant, names in merged.items()]


def _worker(usage: Usage) -> Iterator[Grant]:
    yield _all_ours(usage, *_SEE, "Read", "Write")
    for name in _others(usage):
        uses = ["Read"] * (name in usage.read) + ["Write"] * (name in usage.written)
        yield Grant("topic", name, (*_SEE, *uses))
    yield from _groups(usage, "Describe", "Read")
    for prefix in (*(f"{group}-" for group in usage.groups), _sinks_prefix(usage)):
        yield Grant("transactional-id", prefix, ("Describe", "Write"), is_prefix=True)


def _edge(usage: Usage) -> Iterator[Grant]:
    topics = Topics(usage.config)
    yield Grant("topic", topics.raw.name, (*_SEE, "Write"))
    yield Grant("topic", topics.readers.name, ("Describe", "Read", "Write"))


def _cli(usage: Usage) -> Iterator[Grant]:
    yield _all_ours(usage, *_SEE, "Read")
    for topic in Topics(usage.config).written_by_commands():
        yield Grant("topic", topic.name, ("Write",))
    for name in _others(usage):
        yield Grant("topic", name, (*_SEE, "Read"))
    yield from _groups(usage, "Describe")


def _repartition(usage: Usage) -> Iterator[Grant]:
    """It drains the workers' stages itself, and then adds partitions."""
    yield from _worker(usage)
    yield _all_ours(usage, "Alter")
    yield from (
        Grant("topic", name, ("Alter",)) for name in _others(usage) if name in usage.written
    )
    yield Grant("transactional-id", repartition_id(usage.config), ("Describe", "Write"))


def _all_ours(usage: Usage, *operations: str) -> Grant:
    """By prefix, so that a new feed or sink needs no new ACL."""
    return Grant("topic", f"{usage.config.name}.", operations, is_prefix=True)


def _others(usage: Usage) -> list[str]:
    return [it.name for it in usage.topics if not it.name.startswith(_all_ours(usage).name)]


def _groups(usage: Usage, *operations: str) -> Iterator[Grant]:
    yield from (Grant("group", group, operations) for group in usage.groups)
    yield Grant("group", _sinks_prefix(usage), operations, is_prefix=True)


def _sinks_prefix(usage: Usage) -> str:
    return sink_group(usage.config, "")


ROLES: dict[str, Callable[[Usage], Iterator[Grant]]] = {
    "worker": _worker,
    "edge": _edge,
    "cli": _cli,
    "repartition": _repartition,
}
