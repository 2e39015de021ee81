"""What an edit does to the sources, and to the edges that run them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from app.changes.edit import Edit, PartChange
from clients.kafka.reader import open_reader
from models.config.sources import EdgeSource, KafkaSource
from models.status import ROUTE_STATUS, STATUS_PREFIX, EdgeStatus
from models.topics import Topics

_EDGE_PREFIX = STATUS_PREFIX + b"edge/"
_MOST_NAMED = 10
_SOURCE_NAME = re.compile(r"\bmeta\s*\.\s*source\b")


async def judge_sources(edit: Edit) -> None:
    if edit.running is None:
        return
    changes = edit.of_kind("source")
    for change in changes:
        _judge_feeds_of(edit, change)
    if all(change.verdict == "kept" for change in changes) and not edit.is_upgrade_with_edit:
        return
    statuses, runners = await _read_edges(edit), defaultdict[str, list[str]](list)
    for status in statuses:
        for source in status.sources:
            runners[source].append(status.edge)
    removed = {change.name: change for change in edit.of_kind("source", "removed")}
    for change in changes:
        edges = runners.get(change.was or change.name, [])
        change.notes += _notes(edit, change, edges)
        if change.verdict in ("new", "renamed"):
            change.refusals += _still_used(change, statuses)
        for old in change.suspects:
            if old in runners:
                loss = f"what {_named(runners[old])} sends under that name becomes dead letters"
                change.refuse_as_unclear(old, loss)
            elif _readers(edit, removed[old], "before") & _readers(edit, change, "after"):
                change.refuse_as_unclear(old, "the devices that were heard on it count as silent")
    if edit.is_upgrade_with_edit:
        _judge_unknown_names(edit, runners)


def _notes(edit: Edit, change: PartChange, edges: Sequence[str]) -> Iterator[str]:
    source = edit.config.sources.get(change.name)
    if change.verdict == "removed" and edges and change.before.type == "relay":
        yield f"an edge that still ships to it on {_named(edges)} can only spool until it is moved"
    elif change.verdict == "removed" and edges:
        yield (
            f"it strands {_named(edges)}: until that has taken this config up, what it sends "
            "of this source becomes dead letters, as does what it has spooled"
        )
    elif isinstance(source, KafkaSource) and change.verdict == "edited":
        yield f"{source.topic} is read from its start, unless it was read before"
    elif isinstance(source, EdgeSource) and change.verdict != "kept":
        if dropped := [edge for edge in edges if not source.runs_on(edge)]:
            yield f"{_named(dropped)} will stop listening to it"
        if (kept := [edge for edge in edges if edge not in dropped]) and change.was:
            yield f"{_named(kept)} may go on using the old name"
        if kept and change.before and change.before.settings != change.after.settings:
            yield f"{_named(kept)} will restart to take the new settings up"


def _still_used(change: PartChange, statuses: Sequence[EdgeStatus]) -> Iterator[str]:
    """An edge may go on with a source's former name for longer than Kafka keeps it."""
    users = defaultdict(list)
    for status in statuses:
        for source, own_name in status.own_names.items():
            if own_name == change.name and source != change.was:
                users[source].append(status.edge)
    for source, edges in users.items():
        yield f"{_named(edges)} still calls {source} so; update that first, or choose another name"


def _judge_feeds_of(edit: Edit, change: PartChange) -> None:
    if not (change.before and change.after):
        return
    if _readers(edit, change, "before") and not _readers(edit, change, "after"):
        change.notes.append("no feed reads it any more, so its messages give no readings")
    for keyed in _keyed_by_name(edit, change.name) if change.was else ():
        change.refusals.append(
            f"the keys of {keyed} are made of `meta.source`, so each would become another device, "
            f"and the old ones fall silent; keep the name {change.was}, or change those keys first"
        )


def _keyed_by_name(edit: Edit, source: str) -> Iterator[str]:
    """The feeds and rules that go on as they were, and whose keys hold this source's name."""
    feeds, rules = edit.project.feeds, edit.config.rules
    reached = {each for feed in feeds.by_source[source] for each in feeds.lineage(feed)[1]}
    tainted: set[str] = set()  # The fields that are computed from it.
    for name, plan in feeds.plans.items():
        for field, value in plan.computed.items() if name in reached else ():
            if _SOURCE_NAME.search(value.text) or not tainted.isdisjoint(value.names):
                tainted.add(field)

    def holds_name(text: str) -> bool:
        return bool(_SOURCE_NAME.search(text)) or not tainted.isdisjoint(re.findall(r"\w+", text))

    for change in edit.of_kind("feed", "kept", "renamed", "edited"):
        is_same = change.before.keying == change.after.keying and change.name in reached
        if is_same and (key := feeds.plans[change.name].key) and holds_name(key.text):
            yield f"the feed {change.name}"
    for change in edit.of_kind("rule", "kept", "renamed"):
        rule = rules[change.name]
        if rule.by and reached.intersection(rule.from_) and holds_name(str(rule.by)):
            yield f"the rule {change.name}"


def _judge_unknown_names(edit: Edit, runners: dict[str, list[str]]) -> None:
    """Format version 1 stored no sources, so only the edges show that one had another name."""
    current, sources = edit.identities.current, edit.config.sources
    unknown = sorted(name for name in runners if current("source", name) not in sources)
    for change in edit.of_kind("source", "kept") if unknown else ():
        source = sources[change.name]
        if isinstance(source, EdgeSource) and source.was is None and change.name not in runners:
            change.refuse_as_unclear(
                unknown, "what edges send under that name becomes dead letters"
            )


def _readers(edit: Edit, source: PartChange, when: str) -> set[str]:
    """The ids of the feeds that read it `before` or `after` the edit."""
    id_, feeds = getattr(source, when).id, (getattr(it, when) for it in edit.of_kind("feed"))
    return {feed.id for feed in feeds if feed and id_ in feed.inputs}


async def _read_edges(edit: Edit) -> list[EdgeStatus]:
    """As of their last heartbeats, with the running names. Retired edges are left out."""
    stored: dict[bytes, bytes | None] = {}
    async with open_reader(edit.config.kafka) as reader:
        partitions = await reader.partitions(Topics(edit.config).route_state.name)
        starts, ends = await reader.starts(partitions), await reader.ends(partitions)
        async for _, records in reader.read(starts, ends):
            stored |= {r.key: r.value for r in records if r.key and r.key.startswith(_EDGE_PREFIX)}
    found = (ROUTE_STATUS.decode(value) for key in sorted(stored) if (value := stored[key]))
    return [status for status in found if isinstance(status, EdgeStatus)]


def _named(edges: Sequence[str]) -> str:
    more = f" and {len(edges) - _MOST_NAMED:,} more" if len(edges) > _MOST_NAMED else ""
    return (
        f"{'each of the edges' if edges[1:] else 'the edge'} {', '.join(edges[:_MOST_NAMED])}{more}"
    )
