"""A sink's events as the workers made them, read back from Kafka."""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing

from agents.sinks.events import Events
from agents.sinks.intake import EventReader
from agents.sinks.plan import SinkPlan
from agents.sinks.progress import BOOKMARK, BOOKMARK_KEY, PROGRESS_TABLE, Bookmark
from app.history.extents import Extent
from app.history.replace.retention import all_of
from app.history.streams import records
from app.output.progress import Progress
from models.columns import mapped
from models.config import Config
from models.topics import Topics


class StoredEvents:
    """Reads one sink's inputs, without its `where`."""

    def __init__(self, config: Config, plan: SinkPlan, progress: Progress) -> None:
        self._config, self._plan, self._progress = config, plan, progress
        self._topics = Topics(config)
        self.reader = EventReader(plan.inputs, self._topics, plan.where(), plan.identities)
        self._bookmarks: dict[int, Bookmark] = {}

    async def learn_ids(self) -> None:
        """Give readings the ids that the sink's tasks give them, once it has run."""
        state = self._topics.sink_state(self._plan.owner.sink).name
        extent, key = await all_of(self._config, [state]), f"{PROGRESS_TABLE}/".encode()
        async with aclosing(records(self._config.kafka, extent, Progress(quiet=True))) as chunks:
            async for tp, chunk in chunks:
                for record in chunk:
                    if record.key == key + BOOKMARK_KEY and record.value:
                        self._bookmarks[tp.partition] = BOOKMARK.decode(record.value)

    async def events(
        self, extent: Extent, topics: Collection[str]
    ) -> AsyncGenerator[tuple[int, Events]]:
        """Each run with its partition."""
        chosen = [tp for tp in extent.ends if tp.topic in topics and tp.topic in self.reader.topics]
        extent = Extent(*({tp: side[tp] for tp in chosen} for side in (extent.starts, extent.ends)))
        self._progress.expect(extent.size)
        async with aclosing(records(self._config.kafka, extent, self._progress)) as chunks:
            async for tp, chunk in chunks:
                bookmark = self._bookmarks.get(tp.partition) or Bookmark(str(tp.partition))
                if events := self.reader.events(tp.topic, chunk, bookmark.log_of(tp.topic)):
                    yield tp.partition, events

    async def readings(self, extent: Extent, times: range) -> AsyncGenerator[Events]:
        async with aclosing(self.events(extent, [self._topics.readings.name])) as runs:
            async for _, events in runs:
                if some := between(events, times):
                    yield some


def between(events: Events, times: range) -> Events:
    return events.where(lambda block: mapped(times.__contains__, block.times))
