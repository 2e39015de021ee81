"""Works out which of the sources that an edge has run each of today's is. Pure.

An edge may start with no uplink, so it cannot ask the workers. Its spool remembers each source
under an id, by which cursors and MQTT sessions go: the name that it first had here.
"""

import re
from collections.abc import Iterable, Mapping
from itertools import chain, count, takewhile
from pathlib import Path

from msgspec import Struct, msgpack
from msgspec.structs import replace

from edge.sharing.places import address_of
from edge.spool.ledger import Counts, total
from models.config.sources import (
    EdgeSource,
    FileSource,
    Listener,
    MqttSource,
    PollSource,
    SqlSource,
)
from models.faults import UserError
from models.outputs import stable_id
from models.versioned import Codec

KNOWN_SOURCES = "/sources"  # Their owner among the cursors. No source has such a name.

Cursors = Mapping[str, Mapping[str, bytes]]  # By owner and key.


class KnownSource(Struct, frozen=True):
    """What the spool remembers of a source that the edge runs, or once ran."""

    id: str
    names: tuple[str, ...]  # Its last, and then the earlier ones.
    is_running: bool = True
    settings: str = ""  # A digest. Format version 1 stored neither this nor the next.
    reads: tuple[tuple[str, ...], ...] = ()  # As from `_reads`.

    @property
    def name(self) -> str:
        return self.names[0]


KNOWN_SOURCE: Codec[KnownSource] = Codec("known source", KnownSource)


class UnclearRename(UserError):
    """A source has gone and a like one has come, and a wrong guess would lose or repeat data."""


def known_sources(cursors: Cursors, last_run: Iterable[str]) -> list[KnownSource]:
    """`last_run` has the sources in the last snapshot, which is all that version 1 stored."""
    if stored := cursors.get(KNOWN_SOURCES):
        return list(map(KNOWN_SOURCE.decode, stored.values()))
    running = list(last_run)
    names = dict.fromkeys([*running, *(name for name in cursors if not name.startswith("/"))])
    return [KnownSource(name, (name,), name in running or not running) for name in names]


def identify(
    own: Mapping[str, EdgeSource], every: Iterable[str], known: list[KnownSource], cursors: Cursors
) -> list[KnownSource]:
    """What to remember from now on. `every` has other edges' sources too."""
    in_config = {*own, *every}
    found = {name: it for it in known for name in own if it.name == name and it.is_running}
    free = [
        it for it in known if it not in found.values() and it.name not in in_config - own.keys()
    ]

    def take(name: str, candidates: list[KnownSource]) -> None:
        if name not in found and len(candidates) == 1:
            found[name] = candidates[0]
            free.remove(candidates[0])

    for name, source in own.items():
        take(name, [it for it in free if source.was in it.names and it.name not in in_config])
    open_ = [name for name, it in own.items() if name not in found and it.was is not False]
    for name in open_:
        take(name, [it for it in free if name == it.name])
    for name in open_:
        take(name, [it for it in free if name in it.names and it.name not in in_config])
    # A `was` that names nothing here may be of a later rename than one that this edge has missed.
    for fits in (_is_same, _is_like, _was_same):
        fitting = {
            name: [it for it in free if fits(it, own[name], cursors.get(it.id, {}))]
            for name in open_
            if name not in found
        }
        claims = list(chain.from_iterable(fitting.values()))
        for name, candidates in fitting.items():
            is_plain = fits is not _is_like and len(candidates) == 1 == claims.count(candidates[0])
            if at_stake := [it for it in candidates if it.id in cursors and not is_plain]:
                raise _unclear(name, at_stake)
            take(name, [it for it in candidates if claims.count(it) == 1])

    now: list[KnownSource] = []
    for name, source in own.items():
        old = found.get(name)
        given = [source.was] if source.was else []
        earlier = (it for it in (*given, *(old.names if old else ())) if it not in in_config)
        names = (name, *dict.fromkeys(earlier))
        id_ = old.id if old else _unused(names[-1], {it.id for it in (*known, *now)})
        now.append(KnownSource(id_, names, True, _settings(source), _reads(source)))
    taken = {name for it in now for name in it.names}
    for old in (it for it in known if it not in found.values()):
        names = tuple(name for name in old.names if name not in taken)
        now.append(replace(old, names=names or (f"{old.id}.0",), is_running=False))
    return now


def other_names(known: Iterable[KnownSource]) -> dict[str, list[str]]:
    """By each name of a renamed source, its others, the newest first."""
    return {
        name: [other for other in it.names if other != name]
        for it in known
        for name in (it.names if len(it.names) > 1 else ())
    }


def by_last_name(counts: Counts, known: Iterable[KnownSource]) -> Counts:
    """A ledger, which counts each message under the name that its source had then."""
    last = {name: it.name for it in known for name in it.names}
    return total({last.get(name, name): each} for name, each in counts.items())


def _is_same(old: KnownSource, source: EdgeSource, cursors: Mapping[str, bytes]) -> bool:
    return old.is_running and _is_unchanged(old, source, cursors)


def _was_same(old: KnownSource, source: EdgeSource, cursors: Mapping[str, bytes]) -> bool:
    """It was removed in an earlier edit, and is back under another name."""
    return bool(old.settings) and _is_unchanged(old, source, cursors)


def _is_unchanged(old: KnownSource, source: EdgeSource, cursors: Mapping[str, bytes]) -> bool:
    if old.settings:
        return old.settings == _settings(source)
    if not _could_be_its(cursors, source):
        return False
    if isinstance(source, MqttSource):
        return set(msgpack.decode(cursors.get("subscribed", b"\x90"))) <= set(source.topics)
    if isinstance(source, SqlSource):
        return any(key.startswith(f"sql/{source.table}/{source.cursor}/") for key in cursors)
    return bool(cursors) or isinstance(source, Listener)


def _is_like(old: KnownSource, source: EdgeSource, cursors: Mapping[str, bytes]) -> bool:
    if not old.settings:
        return old.is_running and _could_be_its(cursors, source)
    pairs = ((one, other) for one in old.reads for other in _reads(source))
    return old.is_running and any(one[: len(other)] == other[: len(one)] for one, other in pairs)


def _could_be_its(cursors: Mapping[str, bytes], source: EdgeSource) -> bool:
    """Whether such a source stores such cursors. Some store none until they have read something."""
    kinds = {key.partition("/")[0] for key in cursors}
    match source:
        case MqttSource():
            return "subscribed" in kinds
        case SqlSource():
            return "sql" in kinds
        case FileSource():
            return not kinds or bool(kinds & {"file", "export", "tail"})
        case PollSource():
            return "conditions" in kinds
    return not kinds


def _settings(source: EdgeSource) -> str:
    """Passwords are left out: the dump masks them, and its URL too."""
    dumped = source.model_dump(mode="json", exclude={"was", "edges"}, exclude_defaults=True)
    if isinstance(source, MqttSource | PollSource | SqlSource):
        dumped["url"] = address_of(source.url.get_secret_value())[1]
    return stable_id(sorted(dumped.items()))


def _reads(source: EdgeSource) -> tuple[tuple[str, ...], ...]:
    """Paths to what it reads. Two sources may get the same messages if one's begins another's."""
    paths: list[Iterable[str]] = []
    if isinstance(source, MqttSource | PollSource):
        paths.append(["at", stable_id(address_of(source.url.get_secret_value())[1])])
    match source:
        case MqttSource():
            paths += (["topic", topic] for topic in sorted(source.topics))
        case SqlSource():
            paths.append(["table", source.table])  # Its database may have more than one address.
        case FileSource():
            path = source.path
            parts = path.absolute().parts if isinstance(path, Path) else str(path).split("/")
            paths.append(takewhile(lambda part: not re.search(r"[*?[]", part), parts))
        case Listener():
            paths.append([str(source.listen.port)])
    return tuple((source.type, *path) for path in paths)


def _unused(name: str, ids: set[str]) -> str:
    return next(it for it in chain([name], (f"{name}.{n}" for n in count(2))) if it not in ids)


def _unclear(name: str, olds: list[KnownSource]) -> UnclearRename:
    names = " or ".join(it.name for it in olds)
    choices = " or ".join(f"`was: {it.name}`" for it in olds)
    return UnclearRename(
        f"the source {name} may be {names} under a new name; to go on from the same MQTT session, "
        f"files or rows, give it {choices}; to start afresh and leave those, give it `was: false`"
    )
