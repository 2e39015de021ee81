"""Tables whose content belongs to tasks, and commits with their offsets."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import faust

from agents.runtime.rows import PendingRows, RowCodec, Rows, RowsView
from agents.runtime.task import Task, current_task
from models.shares import Share

S = TypeVar("S", bound=Share)


class Table(faust.Table[Any, Any]):
    """A Faust table that is partitioned by task, and commits with the task's offsets.

    Inside an agent, it is the rows of that event's partition. Elsewhere, it is read-only.
    """

    def __init__(self, app: Any, **options: Any) -> None:
        super().__init__(app, **options)
        self.codec = RowCodec(self)

    @property
    def data(self) -> Any:  # type: ignore[override]
        if (task := self._task()) is None:
            return RowsView(self.codec, self._shares_outside())
        used = task.local(PendingRows).rows
        if (rows := used.get(self.name)) is None:
            rows = used[self.name] = self.rows_of(task)
        return rows

    def rows_of(self, task: Task) -> Rows:
        return task.share(self.codec.share, self._new_rows)

    def __getitem__(self, key: Any) -> Any:
        return self.data.lend(key, self.default)

    def get(self, key: Any, default: Any = None) -> Any:
        return self.data.get(key, default)

    def pop(self, key: Any, *default: Any) -> Any:
        self.on_clear()
        return self.data.pop(key, *default)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        self.on_clear()
        return self.data.setdefault(key, default)

    def on_key_set(self, key: Any, value: Any) -> None:
        self.on_clear()

    def on_key_del(self, key: Any) -> None:
        self.on_clear()

    def on_clear(self) -> None:
        if self._task() is None:
            raise RuntimeError(
                f"the table {self.name} can be changed only by an agent's event; "
                "send the change to an agent"
            )

    def _task(self) -> Task | None:
        return current_task.get()

    def _new_rows(self, task: Task) -> Rows:
        return Rows(self.name, self.codec)

    def _shares_outside(self) -> Sequence[Mapping[bytes, bytes]]:
        return ()

    def _new_changelog_topic(self, **options: Any) -> Any:
        """Faust wants to name one. It is never made, since the stage has one for all its tables."""
        return faust.Topic(self.app, topics=[self._changelog_topic_name()])


class StateTable(Generic[S]):
    """A built-in stage's table, whose share is an object that says what changed in it."""

    def __init__(self, name: str, open_share: Callable[[Task], S]) -> None:
        self.name = name
        self._open_share = open_share

    def of(self, task: Task) -> S:
        return task.share(self.name, self._open_share)
