"""What the workers store about edges, sources and themselves, for the ledger and the views."""

from msgspec import Struct, field

from models.problems import Problem
from models.raw import EdgeCounts, EdgeHealth
from models.versioned import Codec

CORE_STAGES = ("route", "rules")  # Each has a task for every partition.
HEALTH_STAGE = "health"
HEALTH_TABLE = "built_in_alerts"
CLOSED_EPOCHS = 0  # In place of an epoch's number, for the sum of an edge's old ones.
WORKER_SILENCE_MS = 7_000  # Three reports missed.


class EpochLedger(Struct, tag="epoch"):
    """What became of one epoch's messages. An edge's ledger is the sum over its epochs."""

    edge: str
    epoch: int
    next_sequence: int = 0
    repeats: int = 0  # Entries that came again, and were dropped.
    gaps: int = 0  # Entries that never came.
    damaged: int = 0
    clock_error: int = 0  # Added to this epoch's times.
    lag: int | None = None  # From `sent` to Kafka's stamp, on its last shipment.
    reported: dict[str, EdgeCounts] = {}  # By source, as are the next three.
    taken: dict[str, int] = {}
    dead: dict[str, int] = {}
    expired: dict[str, int] = {}  # Delivered, but gone from Kafka before they were read.
    seen: int = 0  # When its last shipment reached Kafka.
    last_time: int = 0  # Of its last heartbeat.
    guessed: bool = False  # Its clock was impossible, and `clock_error` is a guess.
    reopened: bool = False  # It was heard again after its counts had gone into the sum.
    sequences: dict[int, int] = {}  # In the sum: each epoch's `next_sequence`, oldest first.
    # Its counts go by the edge's names for its sources. These are the workers', if they differ.
    names: dict[str, str] = {}
    path: str | None = None  # Of the last shipment that told of it. See `feeds/intake/holes.py`.
    holes: list[tuple[int, int]] = []  # Sequence numbers that a relay may yet deliver.
    awaited_until: int = 0  # While what is missing may be in a relay that its edge has left.
    stepped: int = 0  # As in its last shipment.
    relay: str | None = None  # The one that acknowledged whatever is missing.


class SourceStatus(Struct):
    """What a route task knows of one source of an edge: its problem and its message rate."""

    problem: str | None = None
    down_since: int | None = None
    rate: float = 0.0  # Messages a second, over `span_ms`.
    since_heartbeat: int = 0
    heartbeat_rate: float = 0.0  # Messages a second, between the last two heartbeats.
    span_ms: int = 0  # Between the last two heartbeats that had messages.
    quiet_ms: int = 0  # Since the later of those.
    edges: int = 0  # These two are a relay's, as in its last heartbeat.
    examples: tuple[str, ...] = ()


class EdgeStatus(Struct, tag="edge"):
    """What a route task knows of one edge, from its shipments and its last heartbeat."""

    edge: str
    last_seen: int  # By Kafka's clock.
    clock_error_ms: int = 0  # How far ahead the edge's clock is.
    heartbeat_time: int = 0
    heartbeat_epoch: int | None = None
    heartbeat_interval: int = 0
    tags: dict[str, str] = {}
    health: EdgeHealth = field(default_factory=EdgeHealth)
    sources: dict[str, SourceStatus] = {}
    own_names: dict[str, str] = {}  # By source, the edge's name for it, where that is another.
    config_refused: str | None = None  # Which edit it has refused, and why.
    via: list[str] = []  # Its relays, the nearest first.
    path: str = ""  # This and the next are those of its newest shipment.
    all_moves: list[int] = []
    last_sent: int = 0  # When the edge sent its newest shipment, by Kafka's clock.


class FeedCounts(Struct, array_like=True, gc=False):
    """How many of a feed's decoded records were kept, dropped or made dead letters."""

    kept: int = 0
    dropped: int = 0
    dead: int = 0

    @property
    def decoded(self) -> int:
        return self.kept + self.dropped + self.dead


class FeedLedger(Struct, tag="feeds"):
    """One route task's counts of readings. A feed's ledger is the sum over the tasks."""

    partition: int
    feeds: dict[str, FeedCounts] = {}


class Owing(Struct, frozen=True):
    """The records that a sink has yet to deliver. Those of several tasks add up."""

    records: int = 0
    since: int | None = None  # When the oldest reached Kafka.
    exact: bool = True  # Otherwise a part is estimated.

    def __add__(self, other: "Owing") -> "Owing":
        since = min((it.since for it in (self, other) if it.since is not None), default=None)
        return Owing(self.records + other.records, since, self.exact and other.exact)


class TaskStatus(Struct):
    """One task's readiness, lag and problem, as its worker reports them."""

    stage: str  # route, rules, health, plugins or sink-NAME.
    partition: int
    ready: bool
    lag: int  # Kafka records not yet read.
    problem: str | None = None
    rebuilding: dict[str, float] = {}  # By edited rule, the share of its history that is read.
    owing: Owing | None = None  # Of a sink, once it is counted.


class WorkerStatus(Struct):
    """A record of NAME.workers, keyed by worker, written every few seconds and deleted at exit."""

    worker: str
    time: int
    started: int
    version: str
    config: str  # The config's fingerprint.
    config_problem: str | None  # Why an edit was refused.
    memory_bytes: int
    tasks: list[TaskStatus]
    # Committed since `started`, by "KIND/NAME": readings/FEED, windows/RULE, alerts/RULE,
    # late/RULE, dead/SOURCE and written/SINK.
    counts: dict[str, int]
    problems: list[Problem] = []  # All that it holds now.
    variables: dict[str, str] = {}  # Digests of the settings that its variables decide, by path.
    accepted: dict[str, int] = {}  # By sink: when its last attempt that was accepted began.
    pack_version: int = 1  # The newest format of NAME.readings that it reads.
    last_dead: dict[str, int] = {}  # By source, when it last made a dead letter.


# The values of NAME.route-state whose keys start with STATUS_PREFIX.
RouteStatus = EpochLedger | EdgeStatus | FeedLedger
STATUS_PREFIX = b"status/"
ROUTE_STATUS: Codec[RouteStatus] = Codec("route state", RouteStatus)
WORKER_STATUS: Codec[WorkerStatus] = Codec("worker status", WorkerStatus)
