"""Apache Kafka itself, as a KRaft node on loopback that syncs before it acknowledges."""

import json
import subprocess
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from app.demo.local.child import Child
from app.demo.local.java import fetch_jars, java_command
from app.demo.local.ports import LOOPBACK, free_port, require_free
from models.faults import UserError

VERSION = "4.3.1"
LOGGER = "org.slf4j:slf4j-simple:1.7.36"
QUIET = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"

_STARTED = "Kafka Server started"
_JVM_OPTIONS = (
    QUIET,
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSS",
    "-Djava.net.preferIPv4Stack=true",
    "-Xms64m",
    "-XX:+ExitOnOutOfMemoryError",
)
_SMALL_BROKER = {
    "num.network.threads": 2,
    "num.io.threads": 4,
    "background.threads": 2,
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.num.partitions": 2,
    "log.cleaner.dedupe.buffer.size": 16 * 2**20,
    "log.index.size.max.bytes": 2**20,
    "group.initial.rebalance.delay.ms": 0,
    "group.coordinator.threads": 1,
    # After a crash, the broker waits this long for its own former session to end.
    "broker.session.timeout.ms": 6000,
    "broker.heartbeat.interval.ms": 500,
}


def kafka_jars(on_download: Callable[[], None] | None = None) -> Path:
    server = f"org.apache.kafka:kafka_2.13:{VERSION}"
    return fetch_jars(f"kafka-{VERSION}", server, LOGGER, on_download=on_download)


@dataclass
class Broker:
    """A local Kafka broker that keeps its data in `folder`, and can be stopped and restarted."""

    folder: Path
    port: int = field(default_factory=free_port)
    sync: bool = True
    heap: str = "512m"
    settings: Mapping[str, object] = field(default_factory=dict)  # These win over ours.
    format_options: Sequence[str] = ()  # For Kafka's storage tool, such as --add-scram.
    controller_port: int = field(default_factory=free_port)
    node_id: int = 1
    cluster_id: str = field(default_factory=lambda: f"hw{uuid.uuid4().hex[:19]}A")
    voters: Mapping[int, int] = field(default_factory=dict)  # Each node's controller port, by id.
    child: Child | None = field(default=None, init=False)

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    def start(self) -> Self:
        self.launch()
        self.wait_ready()
        return self

    def launch(self) -> Child:
        """Start without waiting, as the nodes of a cluster must."""
        require_free(self.port, "Kafka", "stop what is using it")
        self.child = Child("Kafka", self.prepare(), self.folder / "kafka.log")
        return self.child

    def wait_ready(self) -> None:
        child = self.child
        assert child, "not launched"
        child.wait_until(lambda: _STARTED in child.output())

    def stop(self) -> None:
        if self.child:
            self.child.stop()

    def kill(self) -> None:
        if self.child:
            self.child.kill()

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_: object) -> None:
        self.stop()

    def prepare(self) -> list[str]:
        """Write the settings, format the storage if it is new, and return the command to run."""
        self.folder.mkdir(parents=True, exist_ok=True)
        file = self.folder / "server.properties"
        # Java reads this file as Latin-1, but understands JSON's escapes.
        escaped = {name: json.dumps(str(value))[1:-1] for name, value in self._properties().items()}
        file.write_text("".join(f"{name}={value}\n" for name, value in escaped.items()))
        if not (self.folder / "data" / "meta.properties").exists():
            self._format(file)
        server = java_command(kafka_jars(), "kafka.Kafka", *_JVM_OPTIONS, f"-Xmx{self.heap}")
        return [*server, str(file)]

    def _format(self, properties: Path) -> None:
        tool = java_command(kafka_jars(), "kafka.tools.StorageTool", QUIET)
        options = ["-t", self.cluster_id, "-c", str(properties), *self.format_options]
        done = subprocess.run([*tool, "format", *options], capture_output=True, text=True)
        if done.returncode:
            raise UserError(f"Kafka cannot set up {self.folder}: {done.stdout}{done.stderr}")

    def _properties(self) -> dict[str, object]:
        voters = self.voters or {self.node_id: self.controller_port}
        copies = min(3, len(voters))
        controller = f"CONTROLLER://{LOOPBACK}:{self.controller_port}"
        return {
            "process.roles": "broker,controller",
            "node.id": self.node_id,
            "controller.quorum.voters": ",".join(f"{n}@{LOOPBACK}:{p}" for n, p in voters.items()),
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "log.dirs": (self.folder / "data").resolve(),
            "default.replication.factor": copies,
            "min.insync.replicas": max(1, copies - 1),
            "offsets.topic.replication.factor": copies,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.min.isr": max(1, copies - 1),
            # With no replica to hold a copy, only the disk makes an acknowledgement true.
            **({"log.flush.interval.messages": 1} if self.sync else {}),
            **_SMALL_BROKER,
            **self.settings,
        }
