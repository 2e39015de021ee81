"""The other sinks of a config that write to the same table or folder."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from agents.sinks.events import Events
from agents.sinks.plan import SinkPlan
from agents.sinks.replaced import label_of
from app.history.replace.marks import Marks
from models.config.sinks import BaseSink, FilesSink, SqlSink
from models.faults import UserError

_NAME_THEIR_FEED = ("jsonl", "flowfile")


def share_a_place(first: SinkPlan, second: SinkPlan) -> bool:
    return first.name != second.name and _place(first) == _place(second)


def foreign_columns(plan: SinkPlan, neighbours: Iterable[SinkPlan]) -> list[str]:
    own = {name.lower() for name in _field_columns(plan)}
    theirs = {name for each in neighbours for name in _field_columns(each)}
    return sorted(name for name in theirs if name.lower() not in own)


@dataclass(frozen=True, slots=True)
class Neighbour:
    """Another sink, whose records must be told from those of `plan`."""

    plan: SinkPlan
    other: SinkPlan

    def check(self, events: Events, marks: Marks) -> None:
        """Refuse if one of its events would be taken for the sink's own."""
        foreign = foreign_columns(self.plan, [self.other])
        columns = [it for it in self.other.columns(flat=_is_flat(self.plan)) if it.name in foreign]
        blocks = events.blocks()
        cells = [blocks.column(column.read) for column in columns]
        for event, *values in zip(events, *cells, strict=True):
            input_ = self.other.owner.inputs[event.reading.feed] if self._names_feeds else None
            if all(value is None for value in values) and marks.has(
                input_, label_of(event.key), event.time
            ):
                raise UserError(
                    f"the sink {self.other.name!r} writes to the same place, and its record of "
                    f"{event.key!r} cannot be told from one of {self.plan.name!r} by its feed, "
                    "key, time or columns, so nothing was changed; give each sink a place of its "
                    "own, and replace the stretch there"
                )

    @property
    def _names_feeds(self) -> bool:
        sink = self.other.sink
        is_named = isinstance(sink, FilesSink) and sink.format in _NAME_THEIR_FEED
        return is_named or "feed" in self.other.inputs.envelope


def _place(plan: SinkPlan) -> object:
    sink: BaseSink = plan.sink
    if isinstance(sink, SqlSink):
        return sink.url.get_secret_value(), plan.table
    if isinstance(sink, FilesSink) and sink.format != "raw":  # Those are named by their sink's ids.
        return sink.path.resolve() if isinstance(sink.path, Path) else sink.path, sink.format
    return plan.name


def _is_flat(plan: SinkPlan) -> bool:
    return not isinstance(plan.sink, FilesSink) or plan.sink.format not in ("parquet", "orc")


def _field_columns(plan: SinkPlan) -> list[str]:
    return [column.name for column in plan.columns(flat=_is_flat(plan)) if not column.envelope]
