"""What the rules take in: readings, and the notices that travel among them."""

from collections.abc import Container
from typing import Any

from msgspec import Struct

from models.versioned import Codec

CLOCK = "clock"  # The flag of a reading whose stamp was replaced or shifted.
# The flag of a reading whose stamp was absent or unreadable, and which has its time of receipt.
UNSTAMPED = "unstamped"
PARTIAL = "partial"  # The flag of a partial window row, as a rule judges it.
# Before an `enrich` step's name: the reading had no key or position to look for.
UNASKED = "unasked:"
UNHELD = "unheld:"  # And a field, whose last value `hold` could not give.
ANY_EDGE = ""  # In the workers' own Beat, which tells the time and the config's sources.


class Meta(Struct, array_like=True, omit_defaults=True, gc=False):
    """A message's envelope. Edge and source together name the line that listens for its device."""

    edge: str  # For a `kafka` source, "kafka-" and the partition.
    source: str
    received: int
    ingested: int
    listened: int = 0  # Milliseconds that the line had listened since its last Beat.
    partition: int = 0  # Where the message lies in NAME.raw, or in a `kafka` source's topic.
    offset: int = 0
    index: int = 0  # Its place within that record.
    topic: str | None = None
    peer: str | None = None
    attributes: dict[str, str] | None = None
    tags: dict[str, str] | None = None
    # False when `received` comes from a clock that could not be checked against Kafka's.
    receipt_known: bool = True
    shifted_by: str | None = None  # The feed that moved a reading, as its clock had stepped back.
    receipt_guessed: bool = False  # The edge's clock was impossible, so `received` is a guess.


NO_META = Meta("", "", 0, 0)  # For what came in no message.


class Reading(Struct, array_like=True, omit_defaults=True, tag=0, gc=False):
    """One decoded, typed record of one key at one event time: what the rules take."""

    feed: str  # Or the rule whose output this is.
    key: str
    time: int
    data: dict[str, Any]  # As its Shape says. Shared between readings, so never changed.
    meta: Meta
    flags: tuple[str, ...] = ()
    stamp: int | None = None  # The device's own time, when `time` replaced it.
    # Set on a copy made for rules that key it otherwise, and seen by those rules alone.
    group: str | None = None
    device: str | None = None  # Such a copy's original key.

    @property
    def has_true_time(self) -> bool:
        return has_true_time(self.flags, self.stamp, self.meta.shifted_by)


def has_true_time(flags: tuple[str, ...], stamp: int | None, shifted_by: str | None) -> bool:
    """False where the time of receipt stands in for a wrong or unreadable stamp."""
    return (stamp is None or bool(shifted_by)) and UNSTAMPED not in flags


class Beat(Struct, array_like=True, tag=1, gc=False):
    """Listening time that passed on one edge's sources. Every partition gets it."""

    edge: str
    time: int
    interval: int
    listened: dict[str, int]  # Milliseconds by source, since the last Beat.
    complete: bool = False  # The edge has no other source. A retired one has none at all.
    # Messages are missing, and may follow from a relay. Until then the edge's keys count as merged.
    merged_until: int = 0


class Retire(Struct, array_like=True, tag=2, gc=False):
    """An order to forget a key, and resolve its alerts. Every partition gets it."""

    key: str
    time: int
    feed: str | None = None  # None for every feed.

    def applies_to(self, feeds: Container[str]) -> bool:
        return self.feed is None or self.feed in feeds


class Expect(Struct, array_like=True, tag=3, gc=False):
    """All the keys of a lookup that a rule `expect`s. Every partition gets it."""

    lookup: str
    time: int
    keys: list[str]


Item = Reading | Beat | Retire | Expect


class Watermark(Struct, array_like=True, gc=False):
    """The key of a pack from NAME.raw: how far its partition has been routed."""

    partition: int
    partitions: int
    time: int  # Neither this pack nor a later one holds what reached Kafka before then.
    routed: int  # When the pack was made.
    slack: int  # A partition that keeps up is never further behind than this.
    idle: bool = False  # No edge writes to the partition, so it will say no more until one does.

    @property
    def is_stale(self) -> bool:
        return self.routed - self.time > self.slack


WATERMARK: Codec[Watermark] = Codec("watermark", Watermark)
READING: Codec[Reading] = Codec("reading", Reading)
