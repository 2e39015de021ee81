"""The rows of a Faust table: how they are stored, and one task's share of them."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import faust
from faust.exceptions import ValueDecodeError
from faust.models.base import maybe_model

from models.shares import Changes, PendingChanges

MAX_ROW_BYTES = 32 * 2**20
_VERSION = b"\x01"
_CACHED_KEYS = 2**14


def stored_row(piece: bytes) -> bytes:
    return piece[len(_VERSION) :]


class RowCodec:
    """Turns a table's keys and values into bytes, and back."""

    def __init__(self, table: faust.Table[Any, Any]) -> None:
        self.share = table.name  # The name under which tasks store the rows.
        self._table = table
        self._serializers = table.app.serializers
        self._dump_text = lru_cache(_CACHED_KEYS)(self._dump_key)

    def dump_key(self, key: Any) -> bytes:
        return self._dump_text(key) if type(key) is str else self._dump_key(key)

    def load_key(self, stored: bytes) -> Any:
        if (key_type := self._table.key_type) is not bytes:
            # A key that was given as bytes is stored as it is, and may be no JSON.
            with suppress(ValueDecodeError):
                return _hashable(self._serializers.loads_value(key_type, stored, serializer="json"))
        return stored

    def split(self, stored: bytes) -> tuple[bytes, tuple[int, int] | None]:
        """A stored key's own part, and its window if it has one."""
        return stored, None

    def dump_value(self, value: Any) -> bytes:
        table = self._table
        stored = self._serializers.dumps_value(
            table.value_type, value, serializer=table.value_serializer
        )
        return stored or b""

    def load_value(self, stored: bytes) -> Any:
        table = self._table
        value = self._serializers.loads_value(
            table.value_type, stored, serializer=table.value_serializer
        )
        return _with_records(value) if b'"__faust"' in stored else value

    def _dump_key(self, key: Any) -> bytes:
        return self._serializers.dumps_key(self._table.key_type, key, serializer="json") or b"null"


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def _with_records(value: Any) -> Any:
    """Faust rebuilds a Record only at the top of a value."""
    if isinstance(value, list):
        return list(map(_with_records, value))
    if isinstance(value, dict) and isinstance(value := maybe_model(value), dict):
        return {key: _with_records(item) for key, item in value.items()}
    return value


class Rows(MutableMapping[Any, Any]):
    """One task's rows, held as stored, so that a restart changes nothing about them.

    What an event reads or writes is on loan until `keep` or `discard`. So a change made in place
    is stored too, and an event that fails leaves no trace.
    """

    def __init__(self, name: str, codec: RowCodec) -> None:
        self.name = name
        self.stored: dict[bytes, bytes] = {}
        self._codec = codec
        self._pending = PendingChanges[bytes, bytes](bytes, lambda value: _VERSION + value)
        self._on_loan: dict[bytes, Any] = {}
        self._defaults: dict[bytes, tuple[Any, bytes]] = {}
        self._deleted: set[bytes] = set()

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        self.stored = {key: stored_row(piece) for key, piece in pieces.items()}

    def changes(self) -> Changes:
        self.keep(self.encode_loans())
        return self._pending.take()

    def encode_loans(self) -> dict[bytes, bytes]:
        """Apart from `keep`, as it can fail."""
        dump, encoded = self._codec.dump_value, {}
        for key, (value, was) in self._defaults.items():
            if key not in self._on_loan and (now := dump(value)) != was:
                encoded[key] = now
        for key, value in self._on_loan.items():
            encoded[key] = dump(value)
        for key, stored in encoded.items():
            if len(key) + len(stored) > MAX_ROW_BYTES:
                raise ValueError(
                    f"a row of the table {self.name} is over {MAX_ROW_BYTES >> 20} MiB"
                )
        return encoded

    def keep(self, encoded: dict[bytes, bytes]) -> None:
        for key in self._deleted:
            if key in self.stored:
                self._remove(key)
        for key, value in encoded.items():
            if self.stored.get(key) != value:
                self._store(key, value)
        self.discard()

    def discard(self) -> None:
        self._on_loan.clear()
        self._defaults.clear()
        self._deleted.clear()

    def lend(self, key: Any, default: Callable[[], Any] | None) -> Any:
        """A row's value, or else its default, which is stored if it is then changed."""
        stored_key = self._stored_key(key)
        if stored_key in self._on_loan:
            return self._on_loan[stored_key]
        if stored_key in self.stored and stored_key not in self._deleted:
            value = self._on_loan[stored_key] = self._codec.load_value(self.stored[stored_key])
            return value
        if default is None:
            raise KeyError(key)
        if stored_key not in self._defaults:
            self._defaults[stored_key] = (value := default(), self._codec.dump_value(value))
        return self._defaults[stored_key][0]

    def __getitem__(self, key: Any) -> Any:
        return self.lend(key, None)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._on_loan[self._stored_key(key)] = value

    def __delitem__(self, key: Any) -> None:
        self[key]  # Raises KeyError if it is not there.
        stored_key = self._stored_key(key)
        del self._on_loan[stored_key]
        self._defaults.pop(stored_key, None)
        self._deleted.add(stored_key)

    def __iter__(self) -> Iterator[Any]:
        return map(self._codec.load_key, self.stored_keys())

    def __len__(self) -> int:
        added = sum(key not in self.stored or key in self._deleted for key in self._on_loan)
        return len(self.stored) - len(self._deleted & self.stored.keys()) + added

    def clear(self) -> None:
        self.discard()
        self._deleted.update(self.stored)

    def stored_keys(self) -> list[bytes]:
        kept = [key for key in self.stored if key not in self._deleted]
        return list(dict.fromkeys([*kept, *self._on_loan]))

    def _stored_key(self, key: Any) -> bytes:
        return self._codec.dump_key(key)

    def _store(self, key: bytes, value: bytes) -> None:
        self._pending.put(key, value, is_new=key not in self.stored)
        self.stored[key] = value

    def _remove(self, key: bytes) -> None:
        del self.stored[key]
        self._pending.delete(key)


class RowsView(Mapping[Any, Any]):
    """The rows of several tasks, read-only. Where they share a key, the first task's row counts."""

    def __init__(self, codec: RowCodec, shares: Sequence[Mapping[bytes, bytes]]) -> None:
        self._codec = codec
        self._shares = shares

    def lend(self, key: Any, default: Callable[[], Any] | None) -> Any:
        stored_key = self._codec.dump_key(key)
        for share in self._shares:
            if stored_key in share:
                return self._codec.load_value(share[stored_key])
        if default is None:
            raise KeyError(key)
        return default()

    def stored_keys(self) -> list[bytes]:
        return list(dict.fromkeys(key for share in self._shares for key in share))

    def __getitem__(self, key: Any) -> Any:
        return self.lend(key, None)

    def __iter__(self) -> Iterator[Any]:
        return map(self._codec.load_key, self.stored_keys())

    def __len__(self) -> int:
        return len(self.stored_keys())

    def __repr__(self) -> str:
        return repr(dict(self))


class PendingRows:
    """The tables that a task's agents have used since an event was last finished."""

    def __init__(self) -> None:
        self.rows: dict[str, Rows] = {}

    def keep(self) -> None:
        encoded = [(rows, rows.encode_loans()) for rows in self.rows.values()]
        for rows, loans in encoded:
            rows.keep(loans)
        self.rows.clear()

    def discard(self) -> None:
        for rows in self.rows.values():
            rows.discard()
        self.rows.clear()
