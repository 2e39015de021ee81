"""Runs an export: reads the chosen records from Kafka, and writes them to a file."""

from contextlib import aclosing, nullcontext
from pathlib import Path

from app.history.export import records
from app.history.export.records import Selection
from app.history.export.writers import compressed, writer
from app.history.extents import locate
from app.history.ranges import Range
from app.history.raw import raw_topics
from app.output.progress import Progress
from app.output.whole_file import whole_file
from models.config import Config
from models.faults import UserError, suggest
from models.topics import Topics


async def save(
    config: Config, selection: Selection, span: Range, path: Path | None, format_: str
) -> int:
    """Gives the number of records. With no path, they go to standard output."""
    topics = [Topics(config).readings.name] if selection.feeds else raw_topics(config)
    read = records.readings if selection.feeds else records.messages
    packing = compressed if path and path.suffix.lower() == ".gz" else nullcontext
    count = 0
    with Progress("records") as progress:
        extent = await locate(config, topics, span, progress)
        with (
            whole_file(path) as file,
            packing(file) as packed,
            writer(packed, format_, selection.feeds, config) as write,
        ):
            async with aclosing(read(config, extent, selection, progress)) as batches:
                async for batch in batches:
                    if path is None:
                        progress.clear()
                    if batch:
                        write(batch)
                    count += len(batch)
            # Only now is it sure that no removed source had such a name.
            if not count and (unknown := set(selection.sources) - config.sources.keys()):
                name = min(unknown)
                raise UserError(f"there is no source {name!r}; {suggest(name, config.sources)}")
    return count
