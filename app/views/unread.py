"""What edges have reported in shipments that no worker has read yet."""

from collections.abc import Sequence

import msgspec
from aiokafka.admin import AIOKafkaAdminClient
from msgspec import Struct

from agents.runtime.task import Record
from app.views.ledger import later
from app.views.mirror import Mirror
from clients.kafka import client_options, connected
from clients.reader import Offsets
from models.config import Config
from models.raw import EdgeCounts, Shipment
from models.topics import Topics
from models.versioned import Codec, UnreadableRecord

# A Shipment whose entries are left undecoded.
_Label = msgspec.defstruct(
    "Label",
    [
        (f.name, msgspec.Raw if f.name == "entries" else f.type)
        for f in msgspec.structs.fields(Shipment)
        if f.required
    ],
    array_like=True,
)
_LABEL: Codec[Shipment] = Codec("raw record", _Label)


class Report(Struct):
    partition: int
    offset: int  # This and `written` are those of the last shipment that told of this epoch.
    written: int
    counts: dict[str, EdgeCounts]


class Unread(Mirror):
    def __init__(self, config: Config) -> None:
        self._group = f"{config.name}-route"
        super().__init__(config.kafka, Topics(config).raw)

    def clear(self) -> None:
        self.reports: dict[tuple[str, int], Report] = {}

    async def first_wanted(self, ends: Offsets) -> Offsets:
        admin = AIOKafkaAdminClient(**client_options(self._kafka))
        async with connected(admin, self._kafka):
            found = await admin.list_consumer_group_offsets(self._group, partitions=list(ends))
        read = {tp.partition: committed.offset for tp, committed in found.items()}
        self.reports = {
            epoch: report
            for epoch, report in self.reports.items()
            if report.offset >= read.get(report.partition, 0)
        }
        return {tp: read.get(tp.partition, 0) for tp in ends}

    def take(self, partition: int, records: Sequence[Record]) -> None:
        for record in records:
            try:
                shipment = _LABEL.decode(record.value or b"")
            except UnreadableRecord:
                continue
            for epoch, counts in shipment.ledgers.items():
                earlier = self.reports.get((shipment.edge, epoch))
                merged = earlier.counts if earlier else {}
                merged |= {source: later(merged.get(source, c), c) for source, c in counts.items()}
                report = Report(partition, record.offset, record.timestamp, merged)
                self.reports[shipment.edge, epoch] = report
