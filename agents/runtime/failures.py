"""What to do about a failure: wait out an outage, and find the one record that breaks an agent."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aiokafka import TopicPartition
from aiokafka.errors import IllegalOperation, KafkaError, KafkaTimeoutError, ProducerFenced

from clients.kafka import OUTAGE
from clients.kafka.refusals import refusal_in
from models.faults import UserError
from models.kafka_record import KafkaRecord
from models.versioned import NewerFormat

# A producer that is fenced between two sends refuses the second as illegal.
NOT_THE_RECORDS_FAULT = (*OUTAGE, IllegalOperation, UserError, NewerFormat, MemoryError)


def describe(error: BaseException) -> str:
    if isinstance(error, UserError | NewerFormat):
        return str(error)
    if isinstance(error, ProducerFenced | IllegalOperation):
        return "another worker took it over, or its transaction timed out"
    if isinstance(error, TimeoutError | KafkaTimeoutError):
        return "Kafka did not answer in time"
    if isinstance(error, KafkaError):
        return str(refusal_in(error) or error)  # It starts with its own name.
    return f"{type(error).__name__}: {error}".removesuffix(": ")


class Quarantine:
    """Isolates a poison record: the one in a batch that makes an agent fail.

    A batch that breaks an agent spoils the task's state, so the task is opened anew. That batch's
    records then come one at a time, and one that breaks it again is a dead letter.
    """

    def __init__(self) -> None:
        self._suspect_until: dict[TopicPartition, int] = {}
        self._guilty: dict[tuple[TopicPartition, int], str] = {}

    def split(
        self, tp: TopicPartition, records: Sequence[KafkaRecord]
    ) -> list[Sequence[KafkaRecord]]:
        if records and records[0].offset <= self._suspect_until.get(tp, -1):
            return [[record] for record in records]
        return [records] if records else []

    def verdict(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> str | None:
        return self._guilty.get((tp, records[0].offset))

    @contextmanager
    def watching(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> Iterator[None]:
        try:
            yield
        except NOT_THE_RECORDS_FAULT:
            raise
        except Exception as error:
            if records[0].offset <= self._suspect_until.get(tp, -1):
                self._guilty[tp, records[0].offset] = describe(error)
            else:
                self._suspect_until[tp] = records[-1].offset
            raise
