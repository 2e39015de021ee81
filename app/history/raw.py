"""The messages of NAME.raw and of `kafka` sources, as the route stage saw them."""

from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import aclosing
from itertools import chain, groupby

from aiokafka import TopicPartition
from msgspec.structs import replace

from app.history.extents import Extent
from app.history.streams import note_foreign, stretches
from app.output.progress import Progress
from clients.kafka.merged import Stretch
from feeds.intake.parts import PartialMessages
from feeds.intake.route_status import RouteStatus
from feeds.intake.shipments import Run
from feeds.intake.source_names import SourceNames
from feeds.messages import Message, Messages
from models.config import Config
from models.config.sources import KafkaSource
from models.faults import UserError
from models.identities import Identities
from models.kafka_record import KafkaRecord
from models.notices import RetireEdge, decode_notice
from models.outputs import Dead
from models.raw import SHIPMENT
from models.readings import Beat, Meta, Reading
from models.times import now_ms
from models.topics import Topics
from models.versioned import NewerFormat, UnreadableRecord

# A Dead is a message that an edge refused, and a Reading one of the feed `system`.
Entry = Run | Dead | Beat | Reading


def raw_topics(config: Config) -> list[str]:
    return [Topics(config).raw.name, *_kafka_sources(config)]


class RawHistory:
    """Reads past raw messages back from Kafka.

    Each message comes once: repeats are dropped, and so are redrives, whose original is here.
    """

    def __init__(self, config: Config, progress: Progress, identities: Identities) -> None:
        self._config = config
        self._progress = progress
        self._status = RouteStatus(
            0, PartialMessages(), SourceNames(config.sources, identities), config.edge.backlog_wait
        )
        self._sources = _kafka_sources(config)
        # Nothing records when a `kafka` source listened, so it is taken always to have done.
        self._lines: dict[str, set[str]] = {}  # Sources by edge.
        self._chunks: dict[TopicPartition, list[Message | None]] = {}  # The last of each.
        self._last_beat: int | None = None

    async def entries(self, extent: Extent) -> AsyncGenerator[Entry]:
        """It may be called again, for the extent that follows."""
        async with aclosing(stretches(self._config.kafka, extent, self._progress)) as stored:
            async for merged in stored:
                for entry in self._entries_in(merged):
                    self._progress.count += len(entry.messages) if isinstance(entry, Run) else 0
                    yield entry

    def listened_until(self, time: int) -> list[Beat]:
        """The heartbeats of `kafka` sources that are due by then."""
        interval = self._config.edge.heartbeat
        if self._last_beat is None:
            self._last_beat = time
        if (passed := time - self._last_beat) < interval:
            return []
        self._last_beat = time
        return [
            Beat(edge, time, interval, dict.fromkeys(sorted(sources), passed))
            for edge, sources in self._lines.items()
        ]

    def _entries_in(self, merged: list[Stretch]) -> Iterator[Entry]:
        for topic, of_topic in groupby(merged, lambda stretch: stretch[0].topic):
            if not (sources := self._sources.get(topic)):
                for tp, chunk, start, end in of_topic:
                    yield from self._from_edges(tp, chunk[start:end])
                continue
            # Several sources take turns at each stretch, so that none gets far ahead in time.
            for some in [of_topic] if len(sources) == 1 else zip(of_topic):
                yield from self._from_kafka(sources, some)

    def _from_edges(self, tp: TopicPartition, chunk: Sequence[KafkaRecord]) -> Iterator[Entry]:
        for record in chunk:
            try:
                if notice := decode_notice(record.value or b""):
                    if isinstance(notice, RetireEdge):
                        edge, interval = _text(record.key), self._config.edge.heartbeat
                        self._status.retire(edge)
                        yield Beat(edge, record.timestamp, interval, {}, True)
                    continue
                shipment, time = SHIPMENT.decode(record.value or b""), record.timestamp
                yield from self._status.open(shipment, tp.partition, record.offset, time)
            except UnreadableRecord:
                note_foreign(tp, self._progress)
            except NewerFormat as error:
                raise UserError(str(error)) from None

    def _messages(self, merged: Iterable[Stretch]) -> Iterator[Sequence[Message | None]]:
        """For each stretch, its records' messages. One with no value has none."""
        for tp, chunk, start, end in merged:
            if start == 0:
                edge, now, sources = f"kafka-{tp.partition}", now_ms(), self._sources[tp.topic]
                self._lines.setdefault(edge, set()).update(sources)
                line = Meta(edge, sources[0], now, now, partition=tp.partition, topic=tp.topic)
                each = iter(Messages.from_kafka(chunk, line))
                self._chunks[tp] = [None if it.value is None else next(each) for it in chunk]
            yield self._chunks[tp][start:end]

    def _from_kafka(self, sources: list[str], merged: Iterable[Stretch]) -> Iterator[Entry]:
        interval, since_beat = self._config.edge.heartbeat, list[Message]()
        for message in filter(None, chain.from_iterable(self._messages(merged))):
            at = message[1].received
            if self._last_beat is None or at - self._last_beat >= interval:
                yield from _runs(sources, since_beat)
                yield from self.listened_until(at)
                since_beat = []
            if self._last_beat and at > self._last_beat:
                message[1].listened = at - self._last_beat
            since_beat.append(message)
        yield from _runs(sources, since_beat)


def _runs(sources: list[str], messages: list[Message]) -> Iterator[Run]:
    """Every source of a topic gets each message, which has the name of the first."""
    if messages:
        yield Run(sources[0], messages)
        for name in sources[1:]:
            yield Run(name, [(payload, replace(meta, source=name)) for payload, meta in messages])


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


def _kafka_sources(config: Config) -> dict[str, list[str]]:
    """By topic."""
    found: dict[str, list[str]] = {}
    for name, source in config.sources.items():
        if isinstance(source, KafkaSource):
            found.setdefault(source.topic, []).append(name)
    return found
