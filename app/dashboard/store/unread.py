"""What edges have reported in shipments that no worker has read yet."""

from collections.abc import Callable, Sequence

from aiokafka import TopicPartition
from msgspec import Struct

from app.dashboard.store.follower import StoreTable, ViewStore
from clients.kafka.reader import Offsets
from models.kafka_record import KafkaRecord
from models.raw import LABEL, EdgeCounts
from models.versioned import UnreadableRecord


class UnreadCounts(Struct):
    """The message counts that one epoch of an edge has last sent to NAME.raw."""

    tp: TopicPartition
    offset: int  # This and `written` are those of the last shipment that told of this epoch.
    written: int
    counts: dict[str, EdgeCounts]


class UnreadShipments(StoreTable):
    """The edges' counts in the part of NAME.raw that the route stage has yet to read."""

    on_demand = True

    def __init__(self, store: ViewStore, routed: Callable[[], Offsets]) -> None:
        """`routed` gives the offsets up to which the ledger covers everything."""
        super().__init__(store, store.topics.raw)
        self._routed = routed
        self._reports: dict[tuple[str, int], UnreadCounts] = {}

    def reports(self) -> dict[tuple[str, int], UnreadCounts]:
        """By edge and epoch."""
        routed = self._routed()
        self._reports = {e: r for e, r in self._reports.items() if r.offset >= routed.get(r.tp, 0)}
        return self._reports

    def resume_at(self, tp: TopicPartition, position: int) -> int:
        return max(position, self._routed().get(tp, 0))

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        for record in records:
            try:
                shipment = LABEL.decode(record.value or b"")
            except UnreadableRecord:
                continue
            for epoch, counts in shipment.ledgers.items():
                earlier = self._reports.get((shipment.edge, epoch))
                merged = earlier.counts if earlier else {}
                merged |= {name: merged.get(name, it).or_later(it) for name, it in counts.items()}
                report = UnreadCounts(tp, record.offset, record.timestamp, merged)
                self._reports[shipment.edge, epoch] = report
