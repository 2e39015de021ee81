"""Faust tables whose content belongs to tasks, and commits with their offsets."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, Generic, TypeVar

import faust

from agents.runtime.task import Task, current_task
from models.faults import UserError
from models.shares import Changes, PendingChanges, Share

S = TypeVar("S", bound=Share)

MAX_ROW_BYTES = 32 * 2**20
_VERSION = b"\x01"


class _Rows(MutableMapping[Any, Any]):
    """One task's rows, held as stored, so that a restart changes nothing about them.

    What an event reads or writes is on loan until `keep` or `discard`. So a change made in place
    is stored too, and an event that fails leaves no trace.
    """

    def __init__(self, table: "Table") -> None:
        self._table = table
        self._stored: dict[bytes, bytes] = {}
        self._pending = PendingChanges[bytes, bytes](bytes, lambda value: _VERSION + value)
        self._on_loan: dict[bytes, Any] = {}
        self._defaults: dict[bytes, tuple[Any, bytes]] = {}
        self._deleted: set[bytes] = set()

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        self._stored = {key: value[len(_VERSION) :] for key, value in pieces.items()}

    def changes(self) -> Changes:
        self.keep()
        return self._pending.take()

    def encode_loans(self) -> dict[bytes, bytes]:
        """Apart from `keep`, as it can fail."""
        dump = self._table.dump_value
        altered = {k: now for k, (v, was) in self._defaults.items() if (now := dump(v)) != was}
        encoded = altered | {key: dump(value) for key, value in self._on_loan.items()}
        if any(len(key) + len(value) > MAX_ROW_BYTES for key, value in encoded.items()):
            raise ValueError(
                f"a row of the table {self._table.name} is over {MAX_ROW_BYTES >> 20} MiB"
            )
        return encoded

    def keep(self, encoded: dict[bytes, bytes] | None = None) -> None:
        encoded = self.encode_loans() if encoded is None else encoded
        for key in self._deleted:
            if self._stored.pop(key, None) is not None:
                self._pending.delete(key)
        for key, value in encoded.items():
            if self._stored.get(key) != value:
                self._stored[key] = value
                self._pending.put(key, value)
        self.discard()

    def discard(self) -> None:
        self._on_loan.clear()
        self._defaults.clear()
        self._deleted.clear()

    def __getitem__(self, key: Any) -> Any:
        stored_key = self._table.dump_key(key)
        if stored_key not in self._on_loan:
            if stored_key not in self._stored or stored_key in self._deleted:
                raise KeyError(key)
            self._on_loan[stored_key] = self._table.load_value(self._stored[stored_key])
        return self._on_loan[stored_key]

    def default_for(self, key: Any, default: Callable[[], Any]) -> Any:
        stored_key = self._table.dump_key(key)
        if stored_key not in self._defaults:
            self._defaults[stored_key] = (value := default(), self._table.dump_value(value))
        return self._defaults[stored_key][0]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._on_loan[self._table.dump_key(key)] = value

    def __delitem__(self, key: Any) -> None:
        self[key]  # Raises KeyError if it is not there.
        stored_key = self._table.dump_key(key)
        del self._on_loan[stored_key]
        self._defaults.pop(stored_key, None)
        self._deleted.add(stored_key)

    def __iter__(self) -> Iterator[Any]:
        kept = [key for key in self._stored if key not in self._deleted]
        return map(self._table.load_key, dict.fromkeys([*kept, *self._on_loan]))

    def __len__(self) -> int:
        added = sum(key not in self._stored or key in self._deleted for key in self._on_loan)
        return len(self._stored) - len(self._deleted & self._stored.keys()) + added

    def snapshot(self) -> dict[Any, Any]:
        table = self._table
        return {table.load_key(key): table.load_value(value) for key, value in self._stored.items()}


class PendingRows:
    """The tables that a task's agents have used."""

    def __init__(self) -> None:
        self.rows: dict[str, _Rows] = {}

    def keep(self) -> None:
        encoded = [(rows, rows.encode_loans()) for rows in self.rows.values()]
        for rows, loans in encoded:
            rows.keep(loans)

    def discard(self) -> None:
        for rows in self.rows.values():
            rows.discard()


class Table(faust.Table[Any, Any]):
    """A Faust table that is partitioned by task, and commits with the task's offsets.

    Inside an agent, it is the rows of that event's partition. Elsewhere, a copy of this worker's.
    """

    @property
    def data(self) -> Any:  # type: ignore[override]
        if task := current_task.get():
            return self._rows(task)
        tasks = self.app.tasks()  # type: ignore[attr-defined]
        return {key: value for task in tasks for key, value in self._rows(task).snapshot().items()}

    def _rows(self, task: Task) -> _Rows:
        used = task.local(PendingRows).rows
        if self.name not in used:
            used[self.name] = task.share(self.name, lambda _: _Rows(self))
        return used[self.name]

    def __missing__(self, key: Any) -> Any:
        if self.default is None:
            raise KeyError(key)
        task = current_task.get()
        return self._rows(task).default_for(key, self.default) if task else self.default()

    def get(self, key: Any, default: Any = None) -> Any:
        return self.data.get(key, default)

    def pop(self, key: Any, *default: Any) -> Any:
        self.on_key_del(key)
        return self.data.pop(key, *default)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        self.on_key_set(key, default)
        return self.data.setdefault(key, default)

    def on_key_get(self, key: Any) -> None:
        pass

    def on_key_set(self, key: Any, value: Any) -> None:
        self.on_key_del(key)

    def on_key_del(self, key: Any) -> None:
        if current_task.get() is None:
            raise RuntimeError(f"the table {self.name} can be changed only by an agent's event")

    def using_window(self, window: Any, *, key_index: bool = False) -> Any:
        raise UserError(
            "Faust's windows close by the wall clock; read a window rule with app.rule()"
        )

    def dump_key(self, key: Any) -> bytes:
        return self.app.serializers.dumps_key(self.key_type, key, serializer="json") or b"null"

    def load_key(self, stored: bytes) -> Any:
        key = stored if self.key_type is bytes else self._load(self.key_type, stored, "json")
        return tuple(key) if isinstance(key, list) else key

    def dump_value(self, value: Any) -> bytes:
        serializers = self.app.serializers
        return (
            serializers.dumps_value(self.value_type, value, serializer=self.value_serializer) or b""
        )

    def load_value(self, stored: bytes) -> Any:
        return self._load(self.value_type, stored, self.value_serializer)

    def _load(self, type_: Any, stored: bytes, serializer: Any) -> Any:
        return self.app.serializers.loads_value(type_, stored, serializer=serializer)


class StateTable(Table, Generic[S]):
    """A table whose share is an object of its own, which says what changed in it."""

    open_share: Callable[[Task], S]

    def of(self, task: Task) -> S:
        return task.share(self.name, self.open_share)

    def _rows(self, task: Task) -> _Rows:
        raise UserError(f"the table {self.name} is Headwater's own; read it through the web API")
