"""Headwater's own Kafka topics: their names and settings."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from models.config import Config

# Asked for on our topics. Where a cluster allows less, a larger record is stored in parts.
MAX_RECORD_BYTES = 64 * 2**20
MIN_RECORD_BYTES = 1_000_000  # Each of our topics must take this much, as by default Kafka's do.
USUAL_COPIES = 3

POLICY, RETENTION, STAMPS = "cleanup.policy", "retention.ms", "message.timestamp.type"
RECORD_LIMIT, COMPACTION_LAG = "max.message.bytes", "min.compaction.lag.ms"
IN_SYNC, UNCLEAN = "min.insync.replicas", "unclean.leader.election.enable"

_PARTS = "parts"
_COMPACTED = {
    POLICY: "compact",
    # The newest segment is never compacted, and all of it is read at each start.
    "segment.bytes": str(MAX_RECORD_BYTES + 2**20),
    "segment.ms": "600000",
    "min.cleanable.dirty.ratio": "0.3",
}


class Large(Enum):
    """What becomes of a record that is larger than its topic takes."""

    REFUSED = auto()
    IN_PARTS = auto()
    APART = auto()  # Others read the topic. They get the JSON cut short, and NAME.parts the whole.


@dataclass(frozen=True, slots=True)
class Topic:
    """A Kafka topic as Headwater wants it: its name, partition count and settings."""

    name: str
    partitions: int
    settings: dict[str, str] = field(default_factory=dict, compare=False)
    # Keys find their state by partition, so another count would part them from it.
    exact_partitions: bool = True
    # Whether promises rest on its settings, which are then kept right. Others are the user's.
    is_own: bool = True
    like: str = ""  # If this topic exists, a missing one is made with its count instead.
    large: Large = Large.IN_PARTS

    def with_any_count(self) -> "Topic":
        return replace(self, exact_partitions=False)

    @property
    def expires(self) -> bool:
        return RETENTION in self.settings

    @property
    def is_compacted(self) -> bool:
        return "compact" in self.settings.get(POLICY, "")

    @property
    def essential_settings(self) -> dict[str, str]:
        """Those that it is never made without: what a promise rests on, or a plugin asks for."""
        spare = {(RECORD_LIMIT, str(MAX_RECORD_BYTES))}
        return {
            name: value
            for name, value in self.settings.items()
            if (name in (POLICY, RETENTION, STAMPS) if self.is_own else (name, value) not in spare)
        }


class Topics:
    """Every topic of one installation, named after the config's `name`."""

    def __init__(self, config: Config) -> None:
        self._config = config
        # Shipments by edge, stamped by the broker, whose clock is the one to trust.
        self.raw = self._log("raw", {STAMPS: "LogAppendTime"})
        self.readings = self._log("readings")
        self.alerts = _read_by_others(self._log("alerts"))
        self.windows = _read_by_others(self._log("windows"))
        self.late = _read_by_others(self._log("late"))
        self.dead = _read_by_others(self._log("dead"))
        # Each firing alert's JSON by id, deleted when it resolves.
        self.open_alerts = _read_by_others(self.table("open-alerts"))
        # The whole of each record that is too large for one of those five.
        self.parts = _in_one_partition(self._log(_PARTS))
        # Each device's newest reading, by `device_key`.
        self.devices = self.table("devices", {POLICY: "compact,delete"} | self._retention)
        self.route_state = self.table("route-state")
        self.rule_state = self.table("rule-state")
        # Lookups, and the readings that others are enriched from. Recent history stays whole.
        self.reference = self._single("reference", {COMPACTION_LAG: "7200000"})
        self.schemas = self._single("schemas")
        self.actions = self._single("actions")
        self.journal = self._single("journal")  # What was done about each alert.
        self.workers = self._single("workers")
        self.configs = self._single("configs")
        # By the id that history gives an incident, the id that it kept through an edit.
        self.aliases = self._single("aliases")
        self.layout = self._single("layout")  # The topics' ids, and an unfinished `repartition`.
        self.readers = self._single("readers")  # Which edge reads each source that several reach.
        # Requests to give dead letters to their sinks again, by sink.
        self.redrives = _in_one_partition(self._log("redrives"))
        # Reports of problems, and the incidents that the health stage makes of them.
        self.problems = _in_one_partition(self._log("problems"))
        self.health_state = self._single("health-state")

    def own(self) -> list[Topic]:
        return [topic for topic in vars(self).values() if isinstance(topic, Topic)]

    def by_key_alone(self) -> list[Topic]:
        """The tables that no task owns. Their keys stay where the first count put them."""
        return [self.open_alerts, self.devices]

    def written_by_commands(self) -> list[Topic]:
        """By `alerts`, `dead redrive` and `retire`."""
        return [self.actions, self.journal, self.raw, self.readings, self.redrives]

    def feed(self, name: str) -> Topic | None:
        topic = self._config.feeds[name].topic
        return self.public(topic or self.default_for_feed(name)) if topic is not False else None

    def default_for_feed(self, name: str) -> str:
        return f"{self._config.name}.feed.{name}"

    def feeds_named_by_us(self) -> list[Topic]:
        unnamed = (name for name, feed in self._config.feeds.items() if not feed.topic)
        return [topic for name in unnamed if (topic := self.feed(name))]

    def public(self, name: str, partitions: int | None = None) -> Topic:
        """A topic that the user named, and may have made already with any partition count."""
        topic = self._topic(name, self._retention)
        return Topic(
            name,
            partitions or topic.partitions,
            topic.settings,
            exact_partitions=False,
            is_own=False,
            large=Large.REFUSED,
        )

    def sink_state(self, sink_id: str) -> Topic:
        return self.table(f"sink-{sink_id}-state")

    def table(self, name: str, settings: dict[str, str] | None = None) -> Topic:
        return self._topic(f"{self._config.name}.{name}", _COMPACTED | (settings or {}))

    @property
    def _retention(self) -> dict[str, str]:
        return {RETENTION: str(self._config.kafka.retention)}

    def _log(self, name: str, settings: dict[str, str] | None = None) -> Topic:
        kept = {POLICY: "delete"} | self._retention
        return self._topic(f"{self._config.name}.{name}", kept | (settings or {}))

    def _single(self, name: str, settings: dict[str, str] | None = None) -> Topic:
        return _in_one_partition(self.table(name, settings))

    def _topic(self, name: str, settings: dict[str, str]) -> Topic:
        settings = settings | {RECORD_LIMIT: str(MAX_RECORD_BYTES)}
        return Topic(name, self._config.kafka.partitions, settings)


def sink_group(config: Config, sink_id: str) -> str:
    """The consumer group of a sink's stage. Its tasks' transactional ids begin with it."""
    return f"{config.name}-sink-{sink_id}"


def repartition_id(config: Config) -> str:
    """The transactional id of `headwater repartition`."""
    return f"{config.name}-repartition"


def durability(copies: int) -> dict[str, str]:
    """With these settings, an acknowledged record outlasts the loss of a broker."""
    return {IN_SYNC: str(max(1, copies - 1)), UNCLEAN: "false"}


def parts_topic_beside(topic: str) -> str:
    """NAME.parts, of the installation that has this topic."""
    return f"{topic.rpartition('.')[0]}.{_PARTS}"


def _read_by_others(topic: Topic) -> Topic:
    return replace(topic, large=Large.APART)


def _in_one_partition(topic: Topic) -> Topic:
    """All its records go to partition 0, so it does no harm if somebody has added others."""
    return replace(topic.with_any_count(), partitions=1)


def device_key(feed: str, key: str) -> bytes:
    """A feed's name holds no slash, so the first one splits this."""
    return f"{feed}/{key}".encode()
