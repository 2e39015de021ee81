"""How old an answer may be. Whatever serves from an earlier copy says so here."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_ages: ContextVar[list[float]] = ContextVar("ages")


@contextmanager
def collecting_ages() -> Iterator[None]:
    """Of this block, and of the tasks that it starts."""
    token = _ages.set([])
    try:
        yield
    finally:
        _ages.reset(token)


def note_age(seconds: float) -> None:
    _ages.get([]).append(seconds)


def age_so_far() -> float:
    return max(_ages.get([]), default=0.0)
