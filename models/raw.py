"""What an edge sends: the records of NAME.raw, keyed by edge."""

from msgspec import Raw, Struct
from msgspec.structs import astuple, replace

from models.problems import Problem
from models.versioned import Codec

MAX_PAYLOAD_BYTES = 32 * 2**20
EARLIEST_TIME = 1_735_689_600_000  # 2025. An edge whose clock says less has never had it set.


class Message(Struct, array_like=True, omit_defaults=True, tag=0, gc=False):
    """One payload as a source received it, undecoded, with when and where it came from."""

    source: str
    received: int
    listened: int  # Milliseconds that the source had listened since its last heartbeat.
    payload: bytes
    topic: str | None = None  # MQTT topic, URL path or file name.
    peer: str | None = None
    attributes: dict[str, str] | None = None
    # Why the edge could not take it whole. It is a dead letter, and `payload` only its start.
    refused: str | None = None


class MessagePart(Struct, array_like=True, tag=1, gc=False):
    """A slice of one large Message, encoded with MESSAGE. A message's parts are adjacent."""

    index: int
    count: int
    chunk: bytes
    shift: int = 0  # Add the last part's to `received`: the edge's clock has stepped since.


class SourceBeat(Struct, array_like=True, gc=False):
    """One source's part of a heartbeat: how long it listened, and why it does not now."""

    listened: int  # Milliseconds since the last heartbeat, so a lost one counts for nothing.
    problem: str | None = None  # Why it is not listening now.
    waiting: bool = False  # It is not down: the edge holds it back, and reports that itself.
    edges: int = 0  # For a relay, how many have lately come through it.
    examples: tuple[str, ...] = ()  # Of those.
    shipments: int = 0  # That it has taken since the last heartbeat.
    place: str | None = None  # What it reads, if an edge elsewhere might read the same.


class EdgeHealth(Struct, gc=False):
    """An edge's release and config, and its use of spool, disk and memory."""

    version: str = ""
    spool_bytes: int = 0
    spool_limit_bytes: int = 0
    disk_free_bytes: int = 0
    memory_bytes: int = 0
    config: str | None = None  # Its fingerprint.


class Heartbeat(Struct, array_like=True, tag=2, gc=False):
    """An edge's regular report on its sources and problems, spooled among its messages."""

    time: int
    interval: int
    sources: dict[str, SourceBeat]
    health: EdgeHealth
    problems: list[Problem] = []  # All that the edge holds now, with times on its own clock.
    events: list[Problem] = []  # What it has noted since its last heartbeat.

    def shifted(self, ms: int) -> "Heartbeat":
        """The same, on a clock that is so much further on."""
        problems, events = (
            [shifted(it, ms) for it in each] for each in (self.problems, self.events)
        )
        return replace(self, time=self.time + ms, problems=problems, events=events)


def shifted(problem: Problem, ms: int) -> Problem:
    since, last = (at and at + ms for at in (problem.since, problem.last))
    return replace(problem, since=since, last=last)


class EdgeCounts(Struct, array_like=True, gc=False):
    """One source's messages in one epoch. Each count only rises; the rest are still spooled."""

    received: int = 0
    filtered: int = 0
    evicted: int = 0  # Lost to a full spool or a damaged one.
    delivered: int = 0

    @property
    def spooled(self) -> int:
        return self.received - self.filtered - self.evicted - self.delivered

    def plus(self, more: "EdgeCounts") -> "EdgeCounts":
        return EdgeCounts(*map(sum, zip(astuple(self), astuple(more), strict=True)))

    def or_later(self, other: "EdgeCounts") -> "EdgeCounts":
        """The later of two reports on one epoch."""
        return EdgeCounts(
            max(self.received, other.received),
            max(self.filtered, other.filtered),
            max(self.evicted, other.evicted),
            max(self.delivered, other.delivered),
        )


Entry = Message | MessagePart | Heartbeat


class Hop(Struct, array_like=True, gc=False):
    """One relay that a shipment has come through."""

    relay: str
    held: int  # Milliseconds from the sending before, to this relay's own.
    timed: bool = True  # False if its machine restarted in that time, so that `held` is a guess.
    moves: int = 0  # As the edge's own.
    peer: str | None = None  # The address that this relay had it from.


class Shipment(Struct, array_like=True, gc=False):
    """Consecutive spool entries of one epoch. Each start of an edge draws a new epoch."""

    edge: str
    epoch: int
    sequence: int  # Of the first entry. An epoch numbers its entries from 0.
    entries: list[Entry]
    sent: int  # By the edge's clock. Kafka's own stamp on the record shows how wrong that is.
    # True when the entries' times are on the same clock as `sent`, as in the running epoch.
    same_clock: bool
    tags: dict[str, str]
    # By epoch and source, as they will be once this shipment is delivered. Holds this epoch,
    # and every other whose latest counts Kafka may not have yet.
    ledgers: dict[int, dict[str, EdgeCounts]]
    damaged: int = 0  # Times that this epoch found the spool damaged, with an unknown loss.
    problems: list[Problem] = []  # What the edge holds now, and a backlog would keep from us.
    # Of an epoch that is over. When it began, on its own clock; and the most that can be added
    # to its times, on the clock of `sent`, for it to have ended before the next one began.
    began: int | None = None
    leeway: int | None = None
    # By each name of a renamed source, its others, for workers whose config has one of those.
    other_names: dict[str, list[str]] = {}
    # The relays, nearest the edge first. The last has added the time that they took to `sent`.
    via: list[Hop] = []
    moves: int = 0  # How often the edge has left a relay, which may still hold its shipments.
    stepped: int = 0  # How far the clock of `sent` has stepped since the edge started.

    @property
    def relays(self) -> list[str]:
        return [hop.relay for hop in self.via]

    @property
    def held(self) -> int:
        return sum(hop.held for hop in self.via)

    @property
    def is_timed(self) -> bool:
        return all(hop.timed for hop in self.via)

    @property
    def all_moves(self) -> list[int]:
        """The edge's and its relays'. A later way to Kafka has the greater list."""
        return [self.moves, *(hop.moves for hop in self.via)]

    @property
    def path(self) -> str:
        """Equal for shipments that cannot overtake each other. Empty if no relay ever had any."""
        if not (self.via or self.moves):
            return ""
        return ">".join([str(self.moves), *(f"{hop.relay}:{hop.moves}" for hop in self.via)])


MESSAGE: Codec[Message] = Codec("message", Message)
SHIPMENT: Codec[Shipment] = Codec("raw record", Shipment)


class _Label(Shipment):
    """A Shipment whose entries are left undecoded."""

    entries: Raw  # type: ignore[assignment]


LABEL: Codec[Shipment] = Codec("shipment", _Label)
