"""The state of an edge's alarms: named tables of pieces, which the spool stores as cursors."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar
from urllib.parse import quote_from_bytes, unquote_to_bytes

from models.shares import Share

S = TypeVar("S", bound=Share)


class Tables:
    """Every table as it will be after the next commit, and what that commit must write."""

    def __init__(self, cursors: Mapping[str, bytes] = {}) -> None:
        self.size = sum(map(len, cursors.values()))
        self._pieces: defaultdict[str, dict[bytes, bytes]] = defaultdict(dict)
        self._unsaved: dict[str, bytes | None] = {}
        for name, piece in cursors.items():
            table, _, key = name.rpartition(" ")
            self._pieces[table][unquote_to_bytes(key)] = piece

    def __getitem__(self, table: str) -> Mapping[bytes, bytes]:
        return self._pieces[table]

    def names(self) -> list[str]:
        return [table for table, pieces in self._pieces.items() if pieces]

    def restored(self, table: str, share: S) -> S:
        share.restore(self[table])
        return share

    def apply(self, table: str, changes: Iterable[tuple[bytes, bytes | None]]) -> None:
        pieces = self._pieces[table]
        for key, piece in changes:
            if piece != (old := pieces.pop(key, None)):
                self.size += len(piece or b"") - len(old or b"")
                self._unsaved[f"{table} {quote_from_bytes(key)}"] = piece
            if piece is not None:
                pieces[key] = piece

    def clear(self, *tables: str) -> None:
        for table in tables:
            self.apply(table, [(key, None) for key in self[table]])

    def take_unsaved(self) -> dict[str, bytes | None]:
        unsaved, self._unsaved = self._unsaved, {}
        return unsaved
