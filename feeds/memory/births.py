"""What a task remembers of Sparkplug's edge nodes: each one's session, and the births in force."""

from collections.abc import Mapping

from msgspec import Struct

from feeds.memory.journal import Journal
from models.shares import Changes
from models.versioned import Codec, CompressedCodec

BIRTHS_TABLE = "births"
MAX_NODES = 100_000
MAX_METRICS = 1_000_000  # Over all of them.

_SESSIONS, _BIRTHS = b"s", b"b"


class NodeSession(Struct, array_like=True, gc=False):
    """One edge node's connection, as far as its messages have shown it."""

    heard: int  # When its last message came.
    stamp: int = 0  # The newest that it has given.
    seq: int | None = None
    bd_seq: int | None = None
    died: int | None = None  # The time of its death's reading, until it speaks again.


class Birth(Struct, array_like=True, frozen=True):
    """The metrics that a node or a device has declared. One that is owed a birth has none."""

    born: int  # When it reached Kafka.
    names: dict[int, str] = {}  # By alias.
    types: dict[str, int] = {}  # By name.


_PIECE: Codec[tuple[str, str, Birth]] = CompressedCodec("birth", tuple[str, str, Birth])


class Births(Journal[str, NodeSession]):
    """The sessions, and the births of the nodes and devices that are online: a Share.

    A node is named `EDGE/GROUP/NODE`, and is its own device "". A session changes with each message
    and a birth seldom, so they are stored apart.
    """

    def __init__(self) -> None:
        super().__init__(str, NodeSession, MAX_NODES, lambda session: session.heard, _SESSIONS)
        self._online: dict[str, dict[str, Birth]] = {}
        self._size = 0
        self._declared: set[tuple[str, str]] = set()  # Since the last commit.

    def online(self, node: str) -> Mapping[str, Birth]:
        """By device."""
        return self._online.get(node) or {}

    def declare(self, node: str, device: str, birth: Birth | None) -> None:
        """None is a death. Past the limit, the nodes that were heard longest ago are forgotten."""
        devices = self._online.setdefault(node, {})
        old = devices.pop(device, None)
        self._declared.add((node, device))
        self._size += _size_of(birth) - _size_of(old)
        if birth:
            devices[device] = birth
        elif not devices:
            del self._online[node]
        if birth and self._size > MAX_METRICS:
            for stale in sorted(self.entries, key=lambda each: (self.entries[each].heard, each)):
                if self._size > MAX_METRICS * 0.9:
                    self.remove(stale)

    def remove(self, key: str) -> None:
        super().remove(key)
        for device in list(self.online(key)):
            self.declare(key, device, None)

    def draft(self) -> "Births":
        """A copy for messages that come out of turn, which must change nothing."""
        return _Draft(self)

    def session(self, node: str, now: int) -> NodeSession:
        """The node's, to be changed in place."""
        session = self.entries.get(node) or NodeSession(now)
        session.heard = now
        self.put(node, session)
        return session

    def adopt(self, other: "Births", born_before: int) -> None:
        """Takes those of its births that were in force already at that time."""
        for node in other.entries:
            for device, birth in other.online(node).items():
                if birth.born < born_before:
                    session = self.session(node, birth.born)
                    session.bd_seq = session.bd_seq if device else other.entries[node].bd_seq
                    self.declare(node, device, birth)

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        super().restore(pieces)
        for name in sorted(name for name in pieces if name.startswith(_BIRTHS)):
            node, device, birth = _PIECE.decode(pieces[name])
            self._online.setdefault(node, {})[device] = birth
            self._size += _size_of(birth)

    def changes(self) -> Changes:
        changes = super().changes()
        for node, device in sorted(self._declared):
            birth = self.online(node).get(device)
            piece = _PIECE.encode((node, device, birth)) if birth else None
            changes.append((_BIRTHS + f"{node}/{device}".encode(), piece))
        self._declared.clear()
        return changes


class _Draft(Births):
    """Takes each node from the real births when it is first asked for."""

    def __init__(self, real: Births) -> None:
        super().__init__()
        self._real = real

    def session(self, node: str, now: int) -> NodeSession:
        if node not in self.entries and (known := self._real.entries.get(node)):
            self.put(node, NodeSession(now, bd_seq=known.bd_seq))
            self._online[node] = dict(self._real.online(node))
        return super().session(node, now)


def _size_of(birth: Birth | None) -> int:
    return max(len(birth.types), len(birth.names)) + 1 if birth else 0
