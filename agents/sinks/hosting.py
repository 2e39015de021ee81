"""What a pager needs of the process that runs it, which is a worker or an edge."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from agents.sinks.interface import Event
from models.outputs import Dead
from models.shares import Share

S = TypeVar("S", bound=Share)


class PagingTask(Protocol):
    """Whatever stores a sink's tables, and shows its trouble."""

    problem: str | None

    @property
    def partition(self) -> int: ...
    def share(self, name: str, new: Callable[[Any], S], /) -> S: ...


class DeliveryTally(Protocol):
    """Gathers what was sent or refused, for the next commit."""

    @property
    def task(self) -> PagingTask: ...
    def count(self, run: Sequence[Event], dead: Dead | None) -> None: ...
    def release(self) -> None: ...
