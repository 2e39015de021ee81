"""A small installation whose config can be edited, with its devices and an account of its edits."""

import json
import random
import time
from dataclasses import dataclass, field

from app.demo.local.ports import LOOPBACK
from tests.chaos.edits.oracle import STEP_MS, Edition, Sample, Threshold, Tumbling
from tests.chaos.sender import Sender
from tests.history.depot import headwater
from tests.support import free_port, wait_for
from tests.support.fleet import epoch_ms
from tests.support.processes import get_json, write_yaml

SITES = {f"fridge-{number}": f"site-{number % 3}" for number in range(7)}
_PAUSE_S = 0.25


class Fridges(Sender):
    """Each sends four samples a second, whose temperatures wander."""

    def __init__(self, mosquitto, seed):
        self.sent = []
        self._mosquitto, self._rng = mosquitto, random.Random(seed)
        super().__init__()

    def bounds(self):
        """How many samples have surely been sent, and how many may have been."""
        self._raise_any_failure()
        return len(self.sent), len(self.sent) + len(SITES)

    def _send(self):
        stamp = (int(time.time() * 1000) // STEP_MS - 40_000) * STEP_MS
        temps = dict.fromkeys(SITES, 8)
        while not self._stopping.wait(_PAUSE_S):
            stamp += STEP_MS
            temps = {id_: min(14, max(2, t + self._rng.randint(-1, 1))) for id_, t in temps.items()}
            samples = [Sample(id_, SITES[id_], stamp, temp) for id_, temp in temps.items()]
            with self.turn:
                self._mosquitto.publish("fridge", *(json.dumps(it._asdict()) for it in samples))
                self.sent += samples


@dataclass(eq=False)
class Part:
    """A source, feed, rule or sink. `names` are all that it has had, and end with today's."""

    names: list[str]
    was: str | bool | None = None

    @property
    def name(self):
        return self.names[-1]

    def section(self, **settings):
        return {self.name: settings | ({} if self.was is None else {"was": self.was})}


@dataclass(eq=False)
class Rule(Part):
    rule: Threshold | Tumbling | None = None
    editions: list[Edition] = field(default_factory=list)


@dataclass(eq=False)
class Sink(Part):
    settings: dict = field(default_factory=dict)
    takes: Part | None = None  # With none, the alerts.
    known_alerts: tuple | None = None  # For one added later: those before the edit, and after it.
    replaced: list = field(default_factory=list)  # Each stretch, with the rule that ran then.


@dataclass(eq=False)
class Design:
    """What the config is written from."""

    source: Part
    fridge: Part
    beacons: list[Part]  # Feeds whose devices send once.
    quiet: Part
    watched: int  # How many of those the `silent_for` rule reads.
    rules: list[Rule]
    sinks: list[Sink]
    silent_for: str = "2s"
    partitions: int = 2

    def sections(self, mosquitto):
        source = self.source.name
        fields = {"id": "str", "site": "str", "temp": "int"}
        feeds = self.fridge.section(match="fridge", time="time", max_behind=False, fields=fields)
        for beacon in self.beacons:
            feeds |= beacon.section(match=beacon.names[0], fields={"id": "str"})
        watched = [beacon.name for beacon in self.beacons[: self.watched]]
        rules = self.quiet.section(**{"from": watched, "silent_for": self.silent_for})
        for it in (it for it in self.rules if it.rule):
            by = {} if it.rule.by == "id" else {"by": it.rule.by}
            rules |= it.section(**{"from": self.fridge.name}, **by, **it.rule.settings())
        sinks = {}
        for it in self.sinks:
            sinks |= it.section(**{"from": it.takes.name if it.takes else "alerts"}, **it.settings)
        return {
            "sources": self.source.section(type="mqtt", url=mosquitto.url, topics=["#"]),
            "feeds": {name: {"from": source, "key": "id"} | it for name, it in feeds.items()},
            "rules": rules,
            "sinks": sinks,
        }


class Plant:
    """An edge and two workers."""

    def __init__(self, processes, kafka, name, mosquitto, postgres, receiver):
        self.processes, self.kafka, self.name = processes, kafka, name
        self.mosquitto, self.postgres, self.receiver = mosquitto, postgres, receiver
        self.folder, self.config = processes.folder, processes.folder / "headwater.yaml"
        self.webs = [f"{LOOPBACK}:{free_port()}" for _ in range(2)]
        self.silent = []  # The devices that must each have one incident, which stays open.
        fridge = Part(["fridge"])
        warm = Rule(["warm"], rule=Threshold(7, STEP_MS * 3 // 2))
        stats = Rule(["stats"], rule=Tumbling(12 * STEP_MS))
        for it in (warm, stats):
            it.editions.append(Edition(it.rule))
        sinks = [
            Sink(["readings"], None, self.table("readings"), fridge),
            Sink(["archive"], None, self.files("archive"), fridge),
            Sink(["totals"], None, self.table("totals"), stats),
            Sink(["hook"], None, self.hook("hook")),
        ]
        beacons = [Part([f"beacon{number}"]) for number in range(4)]
        self.design = Design(
            Part(["gateway"]), fridge, beacons, Part(["quiet"]), 1, [warm, stats], sinks
        )

    def table(self, name):
        return {"type": "sql", "url": self.postgres, "table": name}

    def files(self, name):
        return {"type": "files", "path": name, "max_age": "1s"}

    def hook(self, name):
        return {"type": "http", "url": f"{self.receiver.url}/{name}/"}

    def start(self):
        self.write(self.design).replace(self.config)
        self.edge = self.processes.edge(self.config)
        self.workers = [
            self.processes.worker(self.config, {"ID": f"w{number}", "WEB": web})
            for number, web in enumerate(self.webs)
        ]
        self.edge.wait_for_output("is ready")
        self.wait_ready()
        self.send_once(self.design.beacons[0])
        self.send_once(self.design.beacons[1], self.silent[0])

    def write(self, design):
        """Beside the config, as an operator would before running `plan`."""
        settings = {
            "name": self.name,
            "kafka": {"servers": self.kafka, "partitions": design.partitions},
            "web": {"listen": f"${{WEB:-{self.webs[0]}}}"},
            "worker": {"id": "${ID:-none}", "session_timeout": "6s"},
            "edge": {"id": "plant", "heartbeat": "1s", "silent_after": "10m"},
        }
        return write_yaml(self.folder / "new.yaml", settings | design.sections(self.mosquitto))

    def run(self, *arguments, **options):
        return headwater(self.config, *arguments, **options)

    def send_once(self, beacon, id_=None):
        if not id_:
            self.silent.append(id_ := f"tag-{len(self.silent)}")
        self.mosquitto.publish(beacon.names[0], json.dumps({"id": id_}))

    def wait_ready(self):
        for worker, web in zip(self.workers, self.webs, strict=True):
            worker.wait_ready(web)

    def settle(self, fridges):
        """Wait until every rule has judged what was sent so far. Gives how many samples that is."""
        count = wait_for(lambda: fridges.bounds()[0], "a first sample")
        newest, path = fridges.sent[count - 1].time, f"/api/devices/{self.design.fridge.name}"

        def have_arrived():
            times = [epoch_ms(it["time"]) for it in get_json(self.webs[0], path)["items"]]
            return len(times) == len(SITES) and min(times) >= newest

        def are_rebuilt():
            return not any(get_json(web, "/api/status")["rebuilding"] for web in self.webs)

        wait_for(have_arrived, "the rules to catch up")
        wait_for(are_rebuilt, "the edited rules to be rebuilt")
        return count
