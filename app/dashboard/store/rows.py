"""Window rows as they are stored: the open ones in the rules' state, the others in NAME.windows."""

from bisect import insort
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, Literal

import msgspec
from aiokafka import TopicPartition
from msgspec import Struct

from app.dashboard.store.copies import LatestPieces, Tail
from app.dashboard.store.known import RULES_TABLE
from app.dashboard.store.order import Index, place_of_key
from app.dashboard.store.paging import Shown
from app.dashboard.store.scans import Scans
from models.config import Config
from models.kafka_record import KafkaRecord
from models.outputs import plain, public
from models.times import format_time
from models.topics import Topics
from rules import pieces
from rules.plan import RulePlan
from rules.previews import newest_open, open_rows, state_in
from rules.ruleset import RuleSet

RECENT_RECORDS = 200_000

State = Literal["open", "closed"] | None


class _Label(Struct, gc=False):
    """The fields that identify a window row, decoded without its values."""

    rule: str
    key: str
    end: str
    id: str
    revision: int  # Unused, but a record without it is no row.


class KeyWindows(Struct, gc=False):
    """What one key's rows are worked out from."""

    piece: bytes | None
    sent: tuple[bytes, ...]


_decode_label = msgspec.json.Decoder(_Label).decode
_format_end = lru_cache(maxsize=256)(format_time)  # Most keys' windows end together.


class RuleRows:
    """One rule's open and recent window rows, by key."""

    def __init__(self, plan: RulePlan, stored: dict[bytes, bytes]) -> None:
        self.prefix = RULES_TABLE + pieces.key_prefix(plan.table)
        self.keys = Index()
        self.sent: dict[str, list[bytes]] = {}  # By age, and then as they came.
        self._plan, self._state_name, self._stored = plan, plan.state_name, stored

    def held(self, key: str) -> KeyWindows:
        return KeyWindows(self.piece(key), tuple(self.sent.get(key, ())))

    def lately_held(self, key: str) -> KeyWindows:
        """Only as much as the newest row needs."""
        sent = self.sent.get(key)
        return KeyWindows(self.piece(key), tuple(sent[-2:]) if sent else ())

    def piece(self, key: str) -> bytes | None:
        return self._stored.get(self.prefix + key.encode())

    def rows(self, held: KeyWindows, state: State) -> list[Shown]:
        """Newest first, each in its last revision."""
        closed = {"rule": self._plan.name, "open": False}
        rows = {row["id"]: row | closed for row in map(msgspec.json.decode, held.sent)}
        if held.piece and (key_state := state_in(held.piece, self._state_name)):
            for row in open_rows(self._plan, key_state):
                if row.id not in rows or rows[row.id]["revision"] < row.revision:
                    rows[row.id] = public(row) | {"open": True}
        wanted = (row for row in rows.values() if not state or row["open"] == (state == "open"))
        return sorted(wanted, key=age_of, reverse=True)

    def newest(self, state: State, column: str | None) -> Callable[[KeyWindows], Any]:
        """Gives one value of the first of `rows`, or else its end. Usually it makes no row."""
        ours, glance = self._state_name, newest_open(self._plan)

        def value(held: KeyWindows) -> Any:
            key_state = state_in(held.piece, ours) if held.piece and state != "closed" else None
            if key_state and (found := glance(key_state)):
                end = _format_end(found[0])
                for sent in held.sent:
                    if _decode_label(sent).end >= end:
                        break
                else:
                    shown = found[1].get(column) if column else end
                    return shown if type(shown) is float else plain(shown)
            row = next(iter(self.rows(held, state)), None)
            return row and (row["values"].get(column) if column else row["end"])

        return value


class Rows(LatestPieces):
    """A copy of the rules' state and of recent window rows.

    Of the state, it keeps for each key only the piece that holds its open rows.
    """

    def __init__(self, config: Config, rules: RuleSet) -> None:
        topics = Topics(config)
        super().__init__(topics.rule_state, topics.windows)
        self.of_rule = {name: RuleRows(rules.plans[name], self.values) for name in rules.windowed}
        self.scans = Scans(self)
        self._current = partial(rules.identities.current, "rule")
        self._prefixes = tuple({rows.prefix for rows in self.of_rule.values()})
        self._sent_topic = topics.windows.name
        self._sent = Tail(topics.windows, RECENT_RECORDS, self._add, self._drop)

    def first_wanted(self, tp: TopicPartition, end: int) -> int:
        return self._sent.trim(tp.partition, end) if tp.topic == self._sent_topic else 0

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        if tp.topic == self._sent_topic:
            self._sent.take(tp.partition, records)
        else:
            super().take(tp, records)

    def admit(self, key: bytes) -> bool:
        if not key.startswith(self._prefixes):
            return False
        for rows in self.of_rule.values():
            if key.startswith(rows.prefix):
                rows.keys.add(place_of_key(key[len(rows.prefix) :].decode()))
        return True

    def deleted(self, key: bytes) -> None:
        for rows in self.of_rule.values():
            if key.startswith(rows.prefix):
                _forget_if_bare(rows, key[len(rows.prefix) :].decode())

    def _add(self, _: int, record: KafkaRecord) -> bytes:
        label = _decode_label(stored := record.value or b"")
        if (rows := self.of_rule.get(self._current(label.rule))) is None:
            raise ValueError("not a rule in this config")
        if not (sent := rows.sent.get(label.key)):
            rows.sent[label.key] = [stored]
            rows.keys.add(place_of_key(label.key))
        elif _stored_age(sent[-1]) <= (label.end, label.id):
            sent.append(stored)
        else:
            insort(sent, stored, key=_stored_age)
        return stored

    def _drop(self, stored: bytes) -> None:
        label = _decode_label(stored)
        rows = self.of_rule[self._current(label.rule)]
        (sent := rows.sent[label.key]).remove(stored)
        if not sent:
            del rows.sent[label.key]
            _forget_if_bare(rows, label.key)


def age_of(row: Shown) -> tuple[str, str]:
    return row["end"], row["id"]


def _stored_age(stored: bytes) -> tuple[str, str]:
    label = _decode_label(stored)
    return label.end, label.id


def _forget_if_bare(rows: RuleRows, key: str) -> None:
    if key not in rows.sent and not rows.piece(key):
        rows.keys.discard(key)
