"""What a scenario is made of. It is a pure function of the moment, so a run can be repeated."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from random import Random


@dataclass(frozen=True)
class Moment:
    """One second of a scenario, with repeatable noise and waves to make values from."""

    start: int  # Epoch seconds.
    second: int  # Since the start, and so negative in the backlog.

    @property
    def epoch(self) -> int:
        return self.start + self.second

    @property
    def time(self) -> datetime:
        return datetime.fromtimestamp(self.epoch, UTC)

    @cached_property
    def random(self) -> Random:
        return Random(f"second {self.second}")

    def at(self, second: int) -> "Moment":
        return Moment(self.start, second)

    def every(self, seconds: int) -> bool:
        return self.second % seconds == 0

    def during(self, begin: int, end: int, every: int) -> bool:
        """Whether an incident is on that first ran from second `begin`, and comes round again."""
        return self.second >= begin and (self.second - begin) % every < end - begin

    def swell(self, begin: int, end: int, every: int) -> float:
        """Rises smoothly from 0 to 1 and back over such an incident."""
        if not self.during(begin, end, every):
            return 0.0
        return math.sin(math.pi * ((self.second - begin) % every) / (end - begin))

    def wave(self, period: float, phase: float = 0) -> float:
        return math.sin(math.tau * self.second / period + phase)

    def noise(self, size: float) -> float:
        return self.random.uniform(-size, size)


@dataclass(frozen=True)
class Publish:
    """A message to publish over MQTT."""

    topic: str
    payload: str | bytes
    qos: int = 1
    retain: bool = False


@dataclass(frozen=True)
class ScriptLine:
    """A line to send over TCP."""

    text: str


@dataclass(frozen=True)
class Post:
    """A body to POST over HTTP."""

    path: str
    body: str
    headers: Mapping[str, str]


@dataclass(frozen=True)
class ScriptedFile:
    """A file to write in the example's folder."""

    path: str
    content: bytes


@dataclass(frozen=True)
class Statement:
    """An SQL statement to run on the example's database."""

    database: str  # A SQLite file.
    sql: str
    parameters: tuple[object, ...] = ()


Message = Publish | ScriptLine | Post | ScriptedFile | Statement
Page = Callable[[Moment, Mapping[str, str]], bytes]  # Also given the request's query.


@dataclass(frozen=True)
class Scenario:
    """One example's simulated world: each second's messages, and the web services it needs."""

    messages: Callable[[Moment], Iterable[Message]] = lambda now: ()
    setup: Sequence[ScriptedFile | Statement] = ()  # What must exist before an edge starts.
    # Seconds of history sent at once, so that rules with real durations have something to say.
    backlog: int = 0
    # The web services that the example needs, by path.
    pages: Mapping[str, Page] = field(default_factory=dict)
    replies: Mapping[str, Callable[[bytes], Iterable[Message]]] = field(default_factory=dict)
    # A page that must have been fetched before the first message can be enriched.
    first_page: str | None = None
    has_chat: bool = False  # Any other path takes posts, and /received lists them.

    @property
    def has_services(self) -> bool:
        return bool(self.pages or self.replies or self.has_chat)


def to_json(**fields: object) -> str:
    return json.dumps(fields)
