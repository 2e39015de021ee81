"""How an installation lies in Kafka: the records of NAME.layout, and its partition counts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import gcd
from typing import NamedTuple, Self

from msgspec import Struct

from models.history import Deployment
from models.versioned import Codec

REPARTITION_KEY, RAW_GROWTH_KEY = b"repartition", b"raw growth"
_TOPIC_PREFIX = b"topic/"


class Repartition(Struct):
    """An unfinished run of `headwater repartition`. No worker works while one is stored."""

    old: int
    new: int
    run: str  # Tells it from a run that has taken its place.
    topics: list[str]  # Those in which keys were placed by `old`, and which it grows.
    raw_counts: list[int]  # Every count by which an edge may have placed itself in NAME.raw.

    @property
    def notice(self) -> str:
        return (
            f"a move from {self.old} to {self.new} partitions is unfinished; if its command has "
            f"stopped, run `headwater repartition {self.new}` again"
        )


class KnownTopic(Struct):
    """A topic as the workers last saw it."""

    id: str
    # The values of retention.ms that are ours: one, or two while it is being changed.
    retention: list[int] = []
    was_lost: bool = False  # It has taken the place of one that was deleted.


class RawGrowth(Struct):
    """A new NAME.raw that had too few partitions, and which a worker grew before it was read."""

    topic_id: str
    partitions: int  # That it had.
    time: int


RAW_GROWTH: Codec[RawGrowth] = Codec("raw growth", RawGrowth)
REPARTITION: Codec[Repartition] = Codec("repartition", Repartition)
KNOWN_TOPIC: Codec[KnownTopic] = Codec("known topic", KnownTopic)


def topic_key(name: str) -> bytes:
    return _TOPIC_PREFIX + name.encode()


@dataclass(frozen=True, slots=True)
class Layout:
    """The content of NAME.layout."""

    repartition: Repartition | None
    raw_growth: RawGrowth | None
    topics: dict[str, KnownTopic]

    @classmethod
    def of(cls, table: Mapping[bytes, bytes]) -> Self:
        topics = {
            key.removeprefix(_TOPIC_PREFIX).decode(): KNOWN_TOPIC.decode(value)
            for key, value in table.items()
            if key.startswith(_TOPIC_PREFIX)
        }
        unfinished, growth = table.get(REPARTITION_KEY), table.get(RAW_GROWTH_KEY)
        return cls(
            REPARTITION.decode(unfinished) if unfinished else None,
            RAW_GROWTH.decode(growth) if growth else None,
            topics,
        )

    def has_lost(self, topic: str, present_id: str) -> bool:
        """False if this was lost with it, since the installation then begins afresh."""
        known = self.topics.get(topic)
        return known is not None and (known.was_lost or known.id != present_id)


class Boundary(NamedTuple):
    """The point at which an installation went from one partition count to another."""

    old: int
    new: int
    time: int
    offsets: list[int]  # In NAME.readings, by partition.


class Era(NamedTuple):
    """A stretch of time through which keys were placed by one partition count."""

    partitions: int
    since: Boundary | None
    until: Boundary | None


@dataclass(frozen=True, slots=True)
class Partitioning:
    """The partition counts that an installation has had, oldest first, and the points between."""

    counts: list[int]  # Empty if no worker has run.
    boundaries: list[Boundary]

    @property
    def count(self) -> int | None:
        return self.counts[-1] if self.counts else None

    def eras(self, default: int) -> list[Era]:
        """The stretches of time between the boundaries. `default` serves if no worker has run."""
        ends = [None, *self.boundaries, None]
        return list(map(Era, self.counts or [default], ends, ends[1:]))

    def refusal(self, wanted: int) -> str | None:
        if self.count is None or wanted == self.count:
            return None
        has = f"the installation has {self.count} partitions"
        if wanted < self.count:
            return f"{has}, and Kafka cannot take any away; set it to {self.count}"
        return (
            f"{has}, and its keys would lose their state; run `headwater repartition {wanted}` "
            f"first, or set it to {self.count}"
        )


def boundaries(deployments: Iterable[Deployment]) -> list[Boundary]:
    found, count = [], 0
    for each in deployments:
        if count and each.partitions not in (0, count):
            found.append(Boundary(count, each.partitions, each.time, each.offsets))
        count = each.partitions or count
    return found


def sharing_keys(partition: int, count: int, other_count: int) -> range:
    """Which of `other_count` partitions can have a key that is in this one of `count`."""
    step = gcd(count, other_count)
    return range(partition % step, other_count, step)


def changed_count(topic: str, found: int, partitions: int) -> str:
    return (
        f"the topic {topic} has {found} partitions, but its keys are placed in {partitions}, and "
        f"would lose their state; run `headwater repartition {max(found, partitions)}`"
    )
