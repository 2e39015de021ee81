"""The letters of NAME.dead, with what has become of each."""

from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, NamedTuple

from app.changes.deployments import read_identities
from app.history.dead.reasons import pattern_of
from app.history.extents import Extent
from app.history.streams import note_foreign, records
from app.output.progress import Progress
from clients.kafka.reader import Offsets, open_reader
from models.config import Config
from models.exports import ORIGIN_ATTRIBUTE
from models.identities import Identities
from models.kafka_record import KafkaRecord
from models.outputs import Dead, from_json, public
from models.redriven import REDRIVEN_TABLE, read_piece
from models.times import format_time
from models.topics import Topics

_REDRIVEN_PREFIX = f"{REDRIVEN_TABLE}/".encode()
_REFUSERS = {
    "topic": "a topic refused it on its way out, so the rules have had it already",
    "agent": "a plugin's agent failed on it, and a redrive would repeat it for everything else",
}


def sink_of(dead: Dead) -> str | None:
    """The sink that refused it, if one did."""
    refuser, _, name = dead.source.partition(":")
    return name if refuser == "sink" and name else None


class Letter(NamedTuple):
    """A dead letter read from Kafka, with whether it has been, or can be, redriven."""

    dead: Dead
    written: int
    redriven: int | None  # When a worker routed it again, or gave it to its sink again.
    sink_is_gone: bool = False

    @property
    def obstacle(self) -> str | None:
        """Why it cannot be redriven."""
        refuser, colon, _ = self.dead.source.partition(":")
        if colon and refuser in _REFUSERS:
            return _REFUSERS[refuser]
        if self.sink_is_gone:
            return "a sink refused it, and the config no longer has that sink"
        if self.dead.partial:
            return "it is partial: its message was cut short, or has given other readings already"
        return None if self.dead.id else "it has no id, by which to route it just once"

    @property
    def state(self) -> str:
        return "redriven" if self.redriven else "final" if self.obstacle else "waiting"

    def shown(self) -> dict[str, Any]:
        shown = public(self.dead)
        if ORIGIN_ATTRIBUTE in (attributes := shown.get("attributes", {})):
            shown["attributes"] = {n: v for n, v in attributes.items() if n != ORIGIN_ATTRIBUTE}
        redriven = format_time(self.redriven) if self.redriven else None
        return shown | {
            "written": format_time(self.written),
            "redriven": redriven,
            "redrivable": not self.obstacle,
        }


@dataclass(frozen=True, slots=True)
class Choice:
    """A filter on dead letters. An empty collection leaves nothing out."""

    ids: Collection[str] = ()  # Or their beginnings.
    sources: Collection[str] = ()
    feeds: Collection[str] = ()
    edges: Collection[str] = ()
    reasons: Collection[str] = ()  # Part of a reason, or of its pattern.
    pending: bool = False

    def takes(self, letter: Letter) -> bool:
        dead = letter.dead
        parts = (dead.source, self.sources), (dead.feed, self.feeds), (dead.edge, self.edges)
        return (
            all(not wanted or part in wanted for part, wanted in parts)
            and (not self.ids or dead.id.startswith(tuple(self.ids)))
            and (not self.reasons or any(_says(dead.reason, text) for text in self.reasons))
            and not (self.pending and letter.redriven)
        )


def _says(reason: str, text: str) -> bool:
    return text.casefold() in reason.casefold() or text.casefold() in pattern_of(reason).casefold()


class Redriven:
    """The route stage's and the sinks' own records of the letters that they have taken back."""

    def __init__(self, config: Config, sinks: Collection[str] | None = None) -> None:
        self.times: dict[str, int] = {}  # By id.
        self.sinks = config.worker_sinks.keys() if sinks is None else sinks
        self.identities = Identities()
        self._config = config
        self._reached: Offsets = {}

    async def catch_up(self) -> "Redriven":
        if not self._reached:
            self.identities = await read_identities(self._config)
        topics, id_of = Topics(self._config), self.identities.id_of
        states = [topics.sink_state(id_of("sink", sink)).name for sink in self.sinks]
        async with open_reader(self._config.kafka) as reader:
            partitions = await reader.partitions(topics.route_state.name, *states)
            starts = await reader.starts(partitions) | self._reached
            self._reached = await reader.ends(partitions)
            async for _, chunk in reader.read(starts, self._reached):
                self.times |= redriven_in(chunk)
        return self


async def letters(
    config: Config, extent: Extent, choice: Choice, redriven: Redriven, progress: Progress
) -> AsyncGenerator[Letter]:
    """Oldest first."""
    async with aclosing(records(config.kafka, extent, progress)) as chunks:
        async for tp, chunk in chunks:
            progress.count += len(chunk)
            for record in chunk:
                if not (dead := dead_in(record.value or b"")):
                    note_foreign(tp, progress)
                    continue
                dead = redriven.identities.output(dead)
                is_gone = (sink := sink_of(dead)) is not None and sink not in redriven.sinks
                letter = Letter(dead, record.timestamp, redriven.times.get(dead.id), is_gone)
                if choice.takes(letter):
                    yield letter


def redriven_in(records: Iterable[KafkaRecord]) -> dict[str, int]:
    """By id, when each letter was redriven, from the state of the route stage or of a sink."""
    pieces = (
        read_piece(it.key.removeprefix(_REDRIVEN_PREFIX), it.value)
        for it in records
        if it.value and it.key and it.key.startswith(_REDRIVEN_PREFIX)
    )
    return {id_: time for id_, time, _ in pieces}


def dead_in(stored: bytes) -> Dead | None:
    """None for anything else, since anybody may write to that topic."""
    try:
        output = from_json(stored)
    except (ValueError, TypeError, RecursionError):
        return None
    return output if isinstance(output, Dead) else None
