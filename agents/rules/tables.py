"""How the views read the rules stage's tables that have an entry for each key."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from models.kafka_record import KafkaRecord
from rules import pieces

Changes = Iterable[tuple[bytes, bytes | None]]  # In order. None deletes its key.

_RULES_TABLE = b"rules/"
_STATES = _RULES_TABLE + pieces.KEY_PREFIX
_pair = attrgetter("key", "value")


def last_readings_in(records: Sequence[KafkaRecord]) -> Changes:
    """From NAME.devices: a `device_key`, and a reading as `READING` stores it."""
    return map(_pair, records)


def key_states_in(records: Sequence[KafkaRecord]) -> Changes:
    """From NAME.rule-state: a `state_prefix` and a key, and its `pieces.KEY_STATES`."""
    return [pair for pair in map(_pair, records) if pair[0] and pair[0].startswith(_STATES)]


def state_prefix(table: str) -> bytes:
    return _RULES_TABLE + pieces.key_prefix(table)


def owner_of_state(stored_key: bytes) -> str:
    return pieces.split_key(stored_key.removeprefix(_RULES_TABLE))[1]
