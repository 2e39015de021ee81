"""Which edition of each rule one partition's state is of, and which rules are paused."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from models.history import RulePart
from models.shares import Changes, PendingChanges
from models.versioned import Codec
from rules.state import NEVER, Line

EDITIONS_TABLE = "editions"


class Pause(Struct):
    """Where in its partition a rule was stopped by an edit, or stood at a checkpoint."""

    offset: int
    held: list[int]  # The earlier packs that it had yet to take.
    time: int
    lines: list[Line]


class PacksTaken:
    """Which packs of its partition a rebuild has taken: all before `offset` but the `held`."""

    def __init__(self, pause: Pause, history_until: int) -> None:
        self.offset = max(pause.offset, history_until)
        self.held = {offset for offset in pause.held if offset >= history_until}

    def note_read(self, offset: int) -> None:
        if offset >= self.offset:
            self.offset = offset + 1
            self.held.add(offset)

    def note_taken(self, offset: int) -> None:
        self.held.discard(offset)


class Edition(Struct, omit_defaults=True):
    """What a partition's state of one rule is."""

    number: int = 0  # Of the deployment that last edited the rule.
    whole_from: int = NEVER  # Its rebuild may have lacked readings before this time.
    pause: Pause | None = None  # While it is being rebuilt, which may be from a checkpoint.


EDITION: Codec[Edition] = Codec("rule edition", Edition)


class Editions:
    """One partition's editions, by rule id. A rule that was never edited has none stored."""

    def __init__(self) -> None:
        self._by_id: dict[str, Edition] = {}
        self._pending = PendingChanges[str, Edition](str.encode, EDITION.encode)

    def __getitem__(self, id_: str) -> Edition:
        return self._by_id.get(id_) or Edition()

    def put(self, id_: str, edition: Edition) -> None:
        self._by_id[id_] = edition
        self._pending.put(id_, edition)

    def outdated(self, parts: Mapping[str, RulePart]) -> list[str]:
        """The names of the rules that are to be rebuilt."""
        editions = ((name, part, self[part.id]) for name, part in parts.items())
        return [name for name, part, it in editions if it.pause or it.number != part.edited]

    def keep_only(self, ids: Iterable[str]) -> None:
        for id_ in self._by_id.keys() - set(ids):
            del self._by_id[id_]
            self._pending.delete(id_)

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        self._by_id = {id_.decode(): EDITION.decode(piece) for id_, piece in pieces.items()}

    def changes(self) -> Changes:
        return self._pending.take()
