"""The spool's account of every message. It is stored in the same commit as what it counts."""

from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct, structs

from models.problems import Problem
from models.raw import EdgeCounts
from models.versioned import Codec

Counts = dict[str, EdgeCounts]  # By source.
Fate = Literal["received", "filtered", "evicted", "delivered"]


class Epoch(Struct, tag="epoch"):
    """One run of the edge. It keeps its name and tags, so a renamed edge repeats nothing."""

    number: int
    edge: str
    tags: dict[str, str]
    next_sequence: int = 0
    last_row: int = 0
    correction: int = 0  # The last that its clock knew.
    counts: Counts = {}
    reported: Counts = {}  # As Kafka has them.
    damaged: int = 0  # Times that it found damage whose cost it could not count.
    reported_damaged: int = 0
    first_time: int | None = None  # Of its entries, before `correction`.
    last_time: int = 0
    relayed: bool = False  # A relay has acknowledged some of it.

    @property
    def is_reported(self) -> bool:
        return self.counts == self.reported


class Book(Struct, tag="book"):
    """The spool's own record: how far its rows are written, offered and delivered.

    Rows are numbered in order. Those up to `offered_row` may be in Kafka already.
    """

    name: str  # Of the config, and so of the topic that the rows are meant for.
    last_row: int = 0
    offered_row: int = 0
    delivered_row: int = 0
    closed: Counts = {}  # The sum of the epochs that are over, and gone from the spool.
    repairs: int = 0
    events: list[Problem] = []  # Noted, and waiting for the next heartbeat.
    events_epoch: int = 0  # The one on whose clock they are.
    last_parcel: int = 0  # Other edges' shipments are numbered too.
    parcels: int = 0  # How many of those wait.
    boots: dict[str, int] = {}  # By boot of this machine, its uptime at its last parcel.
    # The counts of the last few epochs that are gone, and that a relay could still lose.
    entrusted: dict[int, Counts] = {}
    edge: str = ""  # The name that those ran under.


class SourceSnapshot(Struct):
    """How one source was at the edge's last heartbeat."""

    problem: str | None
    rate: float  # Messages a second, between the last two heartbeats.
    refused: int  # Since the edge started.


class SinkSnapshot(Struct):
    """How a sink that the edge runs itself was at its last heartbeat."""

    problem: str | None
    waiting: int  # Records.
    firing: int  # Open incidents.


class Snapshot(Struct, tag="snapshot"):
    """How the edge was at its last heartbeat, for `status --edge`."""

    time: int
    uplink_problem: str | None
    spool_problem: str | None
    sources: dict[str, SourceSnapshot]
    problems: list[Problem] = []  # Those that it holds. These times are on the wall clock.
    events: list[Problem] = []  # The recent ones.
    evicted: int | None = None  # The ledger's count that `events` takes in.
    config: str | None = None  # The fingerprint of the one in force.
    sinks: dict[str, SinkSnapshot] = {}


LedgerRow = Epoch | Book | Snapshot
RECORD: Codec[LedgerRow] = Codec("spool ledger", LedgerRow)


def key_of(record: LedgerRow) -> int:
    """Epoch numbers are positive."""
    return record.number if isinstance(record, Epoch) else 0 if isinstance(record, Book) else -1


def count(counts: Counts, fate: Fate, messages: Mapping[str, int]) -> None:
    for source, number in messages.items():
        before = counts.get(source) or EdgeCounts()
        counts[source] = structs.replace(before, **{fate: getattr(before, fate) + number})


def total(ledgers: Iterable[Counts]) -> Counts:
    summed: Counts = {}
    for counts in ledgers:
        for source, more in counts.items():
            summed[source] = summed[source].plus(more) if source in summed else more
    return summed
