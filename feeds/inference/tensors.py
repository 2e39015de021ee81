"""The contract between a model and whatever makes its input tensors of readings' values."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from feeds.inference.faults import NoAnswer
from feeds.inference.graph import Array


class Slot(NamedTuple):
    """One input of a model, with every size settled."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # Of one reading's part.
    batch: int | None  # The readings in a run: None for any, and 0 for one, with no such axis.


class Encoder(Protocol):
    """Makes tensors of the values of a step's `input`."""

    slots: list[Slot]
    runs_alone: bool  # Each reading is so much work that a batch would save nothing.

    def encode(self, columns: Sequence[Sequence[Any]]) -> tuple[list[Array], dict[int, NoAnswer]]:
        """An array for each slot, with a row for each reading; and the rows that are of no use."""
