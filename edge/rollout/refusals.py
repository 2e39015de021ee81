"""The edits that an edge refuses though it could start with them, and how it says so. Pure."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from edge.rollout.versions import EdgeIdentity, RefusedEdit
from edge.sharing.places import AddressScope, place_of
from edge.sources import own_sources
from models.config import Config
from models.config.loader import variables_in
from models.problems import CONFIG_REFUSED, NO_SERVER, Problem

FLEET = "edges"  # The key of every edge's refusal, so that they make one alert.
_WHY_LENGTH = 500  # It travels in every heartbeat.
_SHORTEST_SECRET = 4
_END_MARK = b"..."  # YAML's own.


def cut_short(edited: bytes, running: bytes) -> str | None:
    """Why it looks like an upload that has stalled, if it does. Half a config is often valid."""
    new, old = edited.rstrip(), running.rstrip()
    last_line = old.rpartition(b"\n")[2]
    if new and last_line == _END_MARK != new.rpartition(b"\n")[2]:
        return "it may be cut short; if it is whole, end it with the line `...` as before"
    ends_in_a_line = running.endswith(b"\n") and not edited.endswith(b"\n")
    if ends_in_a_line and 0 < len(new) < len(old) and not new.endswith(last_line):
        return "it may be cut short; if it is whole, end its last line with a line break"
    return None


def unsafe_edit(config: Config, identity: EdgeIdentity | None, afresh: str) -> str | None:
    """Why messages would be lost or left behind with this config, if they would."""
    if not config.sources:
        return "it has no sources, as if the file were empty or cut short"
    if not identity:
        return None
    new = EdgeIdentity.of(config)
    for setting, is_changed in (
        ("name", new.name != identity.name),
        ("edge.id", new.edge != identity.edge),
        ("edge.spool.path", new.spool != identity.spool),
    ):
        if is_changed:
            return (
                f"it changes `{setting}`, which would leave the spool or the MQTT sessions behind; "
                f"if that is meant, let the spool drain and then {afresh}"
            )
    return None


def lost_source(config: Config, running: Iterable[str]) -> str | None:
    """Compiling the feeds would show this too, but an edge may lack what that takes."""
    gone = set(running) - config.sources.keys() - config.feeds.keys()
    for name, feed in config.feeds.items():
        if lost := gone.intersection(feed.from_):
            return f"the feed {name} reads {min(lost)}, which is no longer among its sources"
    return None


def deafened(config: Config, running: Config) -> str | None:
    """Why the edit looks like a slip in `edges`, after which nobody would hear these devices."""
    edge, before = running.edge.name, own_sources(running)
    for name, source in before.items():
        named = getattr(config.sources.get(name), "edges", None) or [edge]
        new = [] if edge in named else [it for it in named if it not in (source.edges or ())]
        if like := [it for it in new if _spelling(it) == _spelling(edge)]:
            return f"the `edges` of {name} has {like[0]!r}; did you mean {edge!r}?"
    # Were it to go on with a server that is handed to another edge, both would read that.
    places = (place_of(running.name, name, it, ()) for name, it in before.items())
    if not own_sources(config) and any(
        not it or it.reach is not AddressScope.WORLD for it in places
    ):
        return "it leaves an edge with no source; check each source's `edges`, or stop that edge"
    return None


def _spelling(name: str) -> tuple[list[str], list[int]]:
    """The same for names that differ by case, marks, leading zeros or swapped letters."""
    return sorted(filter(str.isalpha, name.lower())), list(map(int, re.findall("[0-9]+", name)))


def told(why: str, content: bytes, file: Path, environ: Mapping[str, str] = os.environ) -> str:
    """A reason as it may leave the device: short, alike on every edge, and with no secret."""
    folder = re.escape(f"{file.parent}/") if file.parent.name else "(?!)"
    why = re.sub(
        rf"(?<!\S){folder}(config-copies/\w+/\d+/(staged|running)/)?(?!config-copies)", "", why
    )
    values = {environ.get(name, ""): name for name in variables_in(content)}
    if secrets := [it for it in values if len(it) >= _SHORTEST_SECRET]:
        pattern = "|".join(map(re.escape, sorted(secrets, key=len, reverse=True)))
        why = re.sub(pattern, lambda found: f"${{{values[found[0]]}}}", why)
    why = " | ".join(why.splitlines())
    return why if len(why) <= _WHY_LENGTH else f"{why[:_WHY_LENGTH]}..."


def config_problems(edge: str, refusal: RefusedEdit | None, outage: str | None) -> list[Problem]:
    found = []
    if refusal:
        what = f"the edit {refusal.fingerprint} is refused, and an older config runs on"
        found.append(("", f"{what}: {refusal.why}", "mend the config, or put the old one back"))
    if outage:
        what = f"edges cannot ask for edits to their config, at {outage}"
        found.append((NO_SERVER, what, "they run on with the config that they have"))
    return [
        Problem(
            rule=CONFIG_REFUSED,
            key=FLEET,
            cause=cause,
            what=what,
            remedy=remedy,
            count=1,
            unit="edge",
            examples=(edge,),
        )
        for cause, what, remedy in found
    ]
