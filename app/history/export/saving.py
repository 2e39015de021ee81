"""Runs an export: reads the chosen records from Kafka, and writes them to a file."""

from contextlib import aclosing, nullcontext, suppress
from pathlib import Path

from app.history.export import records
from app.history.export.records import ExportFilter
from app.history.export.writers import Write, compressed, writer
from app.history.extents import Extent, locate
from app.history.ranges import Range
from app.history.raw import raw_topics
from app.history.relayed import note_relays
from app.output.progress import Progress
from app.output.whole_file import whole_file
from models.config import Config
from models.faults import UserError, suggest
from models.shapes import Shape
from models.topics import Topics


class _TooNarrow(Exception):
    """Readings from before an edit did not fit a column, so the file is written again."""


async def save(
    config: Config, selection: ExportFilter, span: Range, path: Path | None, format_: str
) -> int:
    """Gives the number of records. With no path, they go to standard output."""
    topics = [Topics(config).readings.name] if selection.feeds else raw_topics(config)
    packing = compressed if path and path.suffix.lower() == ".gz" else nullcontext
    wider: Shape = {}
    with Progress("records") as progress:
        extent = await locate(config, topics, span, progress)
        while True:
            with suppress(_TooNarrow), whole_file(path) as file:
                known = dict(wider)
                with (
                    packing(file) as packed,
                    writer(packed, format_, selection.feeds, config, wider) as write,
                ):
                    count = await _copy(config, extent, selection, write, progress, path is None)
                if wider != known:
                    if path and file.seekable():
                        raise _TooNarrow
                    progress.note(
                        f"older values of {min(wider)!r} do not fit its column, and are only in "
                        "meta.data; an export to a file, with -o, widens the column"
                    )
                return count


async def _copy(
    config: Config,
    extent: Extent,
    selection: ExportFilter,
    write: Write,
    progress: Progress,
    is_printed: bool,
) -> int:
    read, count = records.readings if selection.feeds else records.messages, 0
    async with aclosing(read(config, extent, selection, progress)) as batches:
        async for batch in batches:
            if is_printed:
                progress.clear()
            if batch:
                write(batch)
            count += len(batch)
    # Only now is it sure that no removed source had such a name.
    if not count and (unknown := set(selection.sources) - config.sources.keys()):
        name = min(unknown)
        raise UserError(f"there is no source {name!r}; {suggest(name, config.sources)}")
    if not count:
        relays = [name for name, source in config.sources.items() if source.type == "relay"]
        note_relays(relays, selection.sources, selection.edges, progress)
    return count
