"""The workers' last reports."""

import time
from collections import deque
from collections.abc import Sequence

from aiokafka import TopicPartition

from app.dashboard.store.copies import Copy
from app.dashboard.workers import REPORTS_KEPT, Workers
from models.config import Config
from models.kafka_record import KafkaRecord
from models.topics import Topics


class Reports(Copy):
    """A copy of NAME.workers, with each worker's last few reports."""

    def __init__(self, config: Config) -> None:
        super().__init__(Topics(config).workers)
        self._partitions = config.kafka.partitions
        self._reports: dict[bytes, deque[bytes]] = {}

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        for record in records:
            if record.value is None:
                self._reports.pop(record.key or b"", None)
            elif record.key:
                reports = self._reports.setdefault(record.key, deque(maxlen=REPORTS_KEPT))
                reports.append(record.value)

    def workers(self, now: int) -> Workers:
        age_ms = round((time.monotonic() - self.as_of) * 1000)
        return Workers(self._partitions, self._reports.values(), now - age_ms)
