"""The schema of the config file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from models.config.base import LocalPath, Name, Section, TopicName
from models.config.feeds import Feed, Lookup
from models.config.formats import AvroOptions, ProtobufOptions
from models.config.inhibit import Inhibit
from models.config.rules import Rule, Schedule
from models.config.sinks import NotifySink, Sink
from models.config.sources import Edge, Source
from models.config.system import Kafka, Problems, Registry, Watchdog, Web, Worker


class Config(Section):
    """A whole config file: one installation's sources, feeds, rules and sinks."""

    name: TopicName = "headwater"
    """The prefix of topics and consumer groups."""
    kafka: Kafka = Field(default_factory=Kafka)
    """The Kafka cluster."""
    registry: Registry = Field(default_factory=Registry)
    """Where Avro schemas are registered."""
    web: Web = Field(default_factory=Web)
    """The worker's dashboard and API."""
    worker: Worker = Field(default_factory=Worker)
    """This worker."""
    # Validated, so that the spool's default path starts at the config file too.
    edge: Edge = Field(default_factory=dict, validate_default=True)
    """This edge."""
    problems: Problems = Field(default_factory=Problems)
    """When trouble becomes a built-in alert."""
    watchdog: Watchdog | None = None
    """A URL to request while all is well, so that an outside service can tell when it is not."""
    plugins: list[LocalPath] = Field(default_factory=list)
    """Python files with your own agents, functions, formats and sinks."""
    schedules: dict[Name, Schedule] = Field(default_factory=dict)
    """Named hours, for `during`."""
    sources: dict[Name, Source] = Field(default_factory=dict)
    """Where messages come from."""
    lookups: dict[Name, Lookup] = Field(default_factory=dict)
    """Reference data, reloaded when it changes."""
    feeds: dict[Name, Feed] = Field(default_factory=dict)
    """Typed streams of readings."""
    rules: dict[Name, Rule] = Field(default_factory=dict)
    """What makes window rows and alerts."""
    inhibit: list[Inhibit] = Field(default_factory=list)
    """Which alerts page nobody while another is firing."""
    sinks: dict[Name, Sink] = Field(default_factory=dict)
    """Where results are sent."""

    @model_validator(mode="after")
    def _hide_addresses(self) -> Self:
        for sink in self.sinks.values():
            if isinstance(sink, NotifySink) and sink.to and sink.to.lookup in self.lookups:
                self.lookups[sink.to.lookup].hide(sink.to.column)
        return self

    @property
    def worker_sinks(self) -> dict[str, Sink]:
        """Those that the workers run. The others have no stage, group or state in Kafka."""
        return {name: sink for name, sink in self.sinks.items() if not sink.runs_on_edge}

    @property
    def reference_rules(self) -> set[str]:
        """The window rules that a `latest` names. A feed of the same name comes first."""
        named = {step.latest for feed in self.feeds.values() for step in feed.enrich.values()}
        windowed = {name for name, rule in self.rules.items() if rule.window}
        return {name for name in windowed - self.feeds.keys() if name in named}

    def rule_lineage(self, names: Iterable[str]) -> set[str]:
        """These rules, and all that feed them."""
        found: set[str] = set()
        waiting = set(names) & self.rules.keys()
        while waiting:
            found.add(name := waiting.pop())
            waiting |= (self.rules.keys() & self.rules[name].from_) - self.feeds.keys() - found
        return found

    def model_files(self) -> list[Path]:
        """Those of every `model` step: models, labels and weights."""
        steps = (step for feed in self.feeds.values() for step in feed.enrich.values())
        return list(dict.fromkeys(file for step in steps for file in step.files()))

    def schema_files(self, *kinds: type[AvroOptions | ProtobufOptions]) -> list[Path]:
        """Those that the feeds' formats of these kinds read when the config is loaded."""
        options = (feed.format_options for feed in self.feeds.values())
        return [file for each in options if isinstance(each, kinds) for file in each.files()]
