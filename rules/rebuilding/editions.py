"""Which edition of each rule one partition's state is of, and which rules are paused."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from models.history import RulePart
from models.shares import Changes, PendingChanges
from models.versioned import Codec
from rules.state import NEVER, Line

EDITIONS_TABLE = "editions"


class Pause(Struct):
    """Where in its partition a rule was stopped by an edit."""

    offset: int
    held: list[int]  # The earlier packs that it had yet to take.
    time: int
    lines: list[Line]


class Edition(Struct, omit_defaults=True):
    """What a partition's state of one rule is."""

    number: int = 0  # Of the deployment that last edited the rule.
    whole_from: int = NEVER  # Its rebuild may have lacked readings before this time.
    pause: Pause | None = None  # While a later edition is being rebuilt.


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
        return [name for name, part in parts.items() if self[part.id].number != part.edited]

    def keep_only(self, ids: Iterable[str]) -> None:
        for id_ in self._by_id.keys() - set(ids):
            del self._by_id[id_]
            self._pending.delete(id_)

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        self._by_id = {id_.decode(): EDITION.decode(piece) for id_, piece in pieces.items()}

    def changes(self) -> Changes:
        return self._pending.take()
