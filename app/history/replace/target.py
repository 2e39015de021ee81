"""What a replacement needs of a table or a folder."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from agents.sinks.events import Events
from agents.sinks.plan import SinkPlan
from agents.sinks.replaced import Replacement, Stretch
from app.history.replace.marks import Marks
from app.output.terminal import counted
from models.faults import UserError

LOCK_WAIT_S = 60


@dataclass(frozen=True, slots=True)
class Job:
    """One run of the command."""

    id: str
    plan: SinkPlan
    stretch: Stretch
    marks: Marks
    # The columns that only other sinks fill in the same table or folder.
    foreign_columns: Sequence[str]

    @property
    def counted(self) -> range:
        """The values of `time` at which any record is in the stretch. A row's is its end."""
        kinds = {one.kind for one in self.plan.inputs.each}
        return range(self.stretch.start + ("rows" in kinds), self.stretch.end + (kinds == {"rows"}))

    def check(self, tally: "Tally") -> None:
        """The last word before anything changes."""
        if tally.removed and tally.dead and not tally.written:
            raise UserError(
                f"the feeds make only {counted(tally.dead, 'dead letter')} of that stretch, so "
                "nothing was changed; `replay --from-raw` prints their reasons"
            )
        if tally.left and not self.marks.span():
            raise UserError(
                f"Kafka holds none of the sink's {counted(tally.left, 'record')} in that stretch, "
                "so nothing was changed; check the stretch, and the config's `name`"
            )


@dataclass(slots=True)
class Tally:
    """What a replacement did."""

    removed: int = 0
    written: int = 0
    left: int = 0  # Records of the stretch that are not the sink's own.
    dead: int = 0  # Messages that were received in the stretch, and that no feed can read now.


class Target(Protocol):
    """A sink's table or folder, which a reader sees unchanged until `swap`."""

    async def add(self, events: Events) -> None:
        """Set these aside, to be written."""

    def alone(self) -> AbstractAsyncContextManager[None]:
        """Keep the workers from writing. `swap` takes effect if this ends with no error."""

    async def swap(self, replacement: Replacement, tally: Tally) -> None:
        """Put what was added in place of the records that the job has marks for."""
