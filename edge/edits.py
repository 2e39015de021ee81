"""Notices that the config file says something else than the edge is running with."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from clients.threads import in_own_thread
from edge import log
from edge.renames import Cursors, KnownSource, UnclearRename, identify
from edge.sources import own_sources
from edge.sources.envelope import Envelope
from models.config import Config
from models.config.document import Document
from models.config.loader import Role, load_document
from models.config.sources import HttpSource, MqttSource
from models.problems import CONFIG_REFUSED, Problem, Reporter

_LOOK_S = 1.0
_RESTART = "restart the edge to take it up"


async def watch_edits(
    running: Document, judge: Callable[[bytes], list[Problem]], reporter: Reporter
) -> None:
    file = running.file.absolute()
    judged = seen = running.content
    while True:
        await asyncio.sleep(_LOOK_S)
        before, seen = seen, await in_own_thread(_content, file)
        # An editor may be half-way through writing.
        if seen == before and seen != judged:
            judged, problems = seen, await in_own_thread(judge, seen)
            reporter.hold("config", problems)
            for problem in problems:
                log.warning("%s", problem.message)


def edit_problems(
    running: Document, content: bytes, edge: str, known: list[KnownSource], cursors: Cursors
) -> list[Problem]:
    """None if the edit is of no concern to this edge, as a rename is not."""
    try:
        edited = Document.parse(content, running.file)
        config = _own_config(edited)
        names = {it.id: it.name for it in known if it.is_running}
        origins = {
            it.name: names[it.id]
            for it in identify(own_sources(config), config.sources, known, cursors)
            if it.is_running and it.id in names
        }
        before, after = _used(running, {}), _used(edited, origins)
    except UnclearRename as error:
        why, remedy = "it would not start with the edited file", str(error)
    except Exception:  # No edit may stop the edge, and an error's words may quote a secret.
        why, remedy = "its file is now refused", f"run `headwater check`, mend it, and {_RESTART}"
    else:
        changed = sorted({*_unmatched(before, after), *_unmatched(after, before)})
        changed = changed or _newly_read(running, edited, origins)
        if not changed:
            return []
        why, remedy = f"its file has changed in {', '.join(changed)}", _RESTART
    what = f"edge {edge} runs on with an older config: {why}"
    return [Problem(rule=CONFIG_REFUSED, key=edge, cause="edge", what=what, remedy=remedy)]


def _content(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""


def _own_config(document: Document) -> Config:
    tree = document.tree if isinstance(document.tree, dict) else {}
    own = {name: tree[name] for name in Role.EDGE.value if name in tree}
    return load_document(replace(document, tree=own), Role.EDGE).config


def _unmatched(parts: dict[str, Any], others: dict[str, Any]) -> list[str]:
    """A feed may be matched under any name."""
    feeds = [it for name, it in others.items() if name.startswith("feeds.")]
    return [name for name, it in parts.items() if it != others.get(name) and it not in feeds]


def _used(document: Document, origins: Mapping[str, str]) -> dict[str, Any]:
    """What an edge would do with it, by the name of each part. A source has its running name."""
    config = _own_config(document)
    sources = {name: origins.get(name, name) for name in own_sources(config)}
    used = {
        "name": config.name,
        "kafka": (config.kafka.servers, config.kafka.tls, config.kafka.auth),
        "edge": config.edge.model_copy(update={"silent_after": 0, "id": config.edge.name}),
        **{
            f"sources.{sources[name]}": it.model_copy(update={"edges": None, "was": None})
            for name, it in own_sources(config).items()
        },
    }
    return used | _filters(document.tree if isinstance(document.tree, dict) else {}, sources)


def _newly_read(running: Document, edited: Document, origins: Mapping[str, str]) -> list[str]:
    """An edge passes on only the headers and properties that something in the config reads."""
    try:
        before, after = (load_document(each, Role.EDGE).config for each in (running, edited))
    except Exception:  # The fault is in a section of the workers', who refuse it.
        return []
    return [
        f"the attributes that are read from {name}"
        for name, source in own_sources(after).items()
        if isinstance(source, HttpSource | MqttSource)
        and Envelope(source.keep, after, name).kept
        - Envelope(source.keep, before, origins.get(name, name)).kept
    ]


def _filters(tree: dict[str, Any], sources: Mapping[str, str]) -> dict[str, Any]:
    """A source is filtered by all its feeds together, and by the lookups that they name."""
    written = _entries(tree, "feeds")
    feeds = {name: feed for name, feed in written.items() if isinstance(feed, dict)}
    used: dict[str, Any] = {}
    for source in sources:
        reached = {source}
        while more := {name for name, it in feeds.items() if reached & _inputs(it)} - reached:
            reached |= more
        fed = {name: feeds[name] for name in reached & feeds.keys()}
        if any(feed.get("edge_filter") for feed in fed.values()):
            used |= {f"feeds.{name}": _unnamed(name, fed, sources) for name in fed}
    steps = [step for feed in used.values() for step in _entries(feed, "enrich").values()]
    for name, lookup in _entries(tree, "lookups").items():
        if any(isinstance(step, dict) and name in step.values() for step in steps):
            used[f"lookups.{name}"] = lookup
    return used


def _unnamed(name: str, feeds: dict[str, Any], sources: Mapping[str, str]) -> Any:
    """A feed's settings, with those of the feeds that it reads in place of their names."""
    if name not in feeds:
        return sources.get(name)
    others = {other: feed for other, feed in feeds.items() if other != name}
    inputs = (_unnamed(each, others, sources) for each in _inputs(feeds[name]))
    return feeds[name] | {"from": sorted(inputs, key=repr), "was": None}


def _entries(mapping: dict[str, Any], name: str) -> dict[str, Any]:
    return entries if isinstance(entries := mapping.get(name), dict) else {}


def _inputs(feed: dict[str, Any]) -> set[str]:
    names = feed.get("from")
    return set(map(str, names if isinstance(names, list) else [names]))
