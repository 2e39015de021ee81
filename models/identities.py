"""Identities: what a source, feed, rule or sink is, whatever it has been called.

State, positions and alerts' ids go by a part's id. Stored records have the names of their day, and
are given today's where they are read.
"""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from models.blocks import Block
from models.columns import LazyColumns, mapped
from models.config import Config
from models.history import KINDS, FeedPart, Kind, Part, Parts, RulePart
from models.outputs import Alert, Dead, Late, WindowRow
from models.packs import Pack
from models.problems import BUILT_IN_RULES, Problem
from models.readings import Beat, Reading, Retire

Output = TypeVar("Output", bound=Alert | WindowRow | Late | Dead)

_FORWARDED = tuple(f"{each.__name__} " for each in (WindowRow, Alert))
_PART_TYPES: dict[Kind, type[Part]] = {"feed": FeedPart, "rule": RulePart}


class Identities:
    """The ids and former names of one config's parts. With no parts, each name is its own id."""

    def __init__(
        self, parts: Parts | None = None, aliases: Mapping[str, str] | None = None
    ) -> None:
        self.parts = parts or Parts()
        # For the id that history gives an incident which was open at an edit, the one that it kept.
        self.aliases = aliases or {}
        # By kind and former name, today's.
        self.renamed: dict[Kind, dict[str, str]] = {
            kind: {old: name for name, part in self.parts.of(kind).items() for old in part.former}
            for kind in KINDS
        }
        self._renames_packs = any(self.renamed[kind] for kind in ("source", "feed", "rule"))
        self._ids: dict[tuple[Kind, str], str] = {
            (kind, name): part.id
            for kind in KINDS
            for name, part in self.parts.of(kind).items()
            if part.id != name
        }

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Identities):
            return NotImplemented
        return (self.renamed, self._ids) == (other.renamed, other._ids)

    @classmethod
    def as_written(cls, config: Config) -> "Identities":
        """From `was` alone, where there is no Kafka to ask."""
        parts = Parts()
        for kind in KINDS:
            for name, section in sections_of(config, kind).items():
                if section.was:
                    part = _PART_TYPES.get(kind, Part)
                    parts.of(kind)[name] = part(id=section.was, former={section.was: 0})
        return cls(parts)

    def id_of(self, kind: Kind, name: str) -> str:
        name = self.current(kind, name)
        return self._ids.get((kind, name), name)

    def first_name(self, kind: Kind, name: str) -> str:
        """For what is named after a part by default, and must stay: a key, or a table."""
        return self.id_of(kind, name).partition(".")[0]

    def current(self, kind: Kind, name: str) -> str:
        """Today's name. One that no part has had stays as it is."""
        return self.renamed[kind].get(name, name)

    def names_of(self, kind: Kind, name: str) -> list[str]:
        """Today's, and then all that it has had."""
        part: Part | None = self.parts.of(kind).get(name)
        return [name, *(part.former if part else ())]

    def pack(self, pack: Pack) -> Pack:
        if not self._renames_packs:
            return pack
        notices = [(place, self._notice(notice)) for place, notice in pack.notices]
        return Pack(list(map(self._block, pack.blocks)), notices)

    def output(self, output: Output) -> Output:
        if isinstance(output, Dead):
            feed = output.feed and self.current("feed", output.feed)
            sink = output.source.removeprefix("sink:")
            if sink != output.source:
                return replace(output, feed=feed, source=f"sink:{self.current('sink', sink)}")
            return replace(output, feed=feed, source=self.current("source", output.source))
        if isinstance(output, Alert) and output.rule in BUILT_IN_RULES:
            named = (kind for kind in KINDS if kind in output.labels)
            today = {kind: self.current(kind, output.labels[kind]) for kind in named}
            return replace(output, labels=output.labels | today)
        rule = self.renamed["rule"].get(output.rule)
        return replace(output, rule=rule) if rule else output

    def shown(self, output: dict[str, Any]) -> dict[str, Any]:
        """As `output`, for its JSON object."""
        if output.get("type") == "dead":
            source, feed = str(output.get("source")), str(output.get("feed"))
            today = self.output(Dead(source=source, feed=feed, reason="", payload=b""))
            return output | {n: getattr(today, n) for n in ("source", "feed") if n in output}
        rule = self.renamed["rule"].get(str(output.get("rule")))
        return output | {"rule": rule} if rule else output

    def reading(self, reading: Reading) -> Reading:
        """One of a feed."""
        if not self._renames_packs:
            return reading
        meta = replace(reading.meta, source=self.current("source", reading.meta.source))
        return replace(reading, feed=self.current("feed", reading.feed), meta=meta)

    def _block(self, block: Block) -> Block:
        is_forwarded = bool(block.group and block.group.startswith(_FORWARDED))
        renamed, meta, sources = block.copy(), block.meta, self.renamed["source"]
        renamed.feed = self.current("rule" if is_forwarded else "feed", block.feed)
        if sources:
            source = mapped(lambda name: sources.get(name, name), meta["source"])
            renamed.meta = LazyColumns(meta, lambda n: source if n == "source" else meta[n])
        return renamed

    def _notice(self, notice: Any) -> Any:
        if isinstance(notice, Beat):
            listened: dict[str, int] = {}
            for source, time in notice.listened.items():
                name = self.current("source", source)
                listened[name] = listened.get(name, 0) + time
            return replace(notice, listened=listened)
        if isinstance(notice, Retire) and notice.feed:
            return replace(notice, feed=self.current("feed", notice.feed))
        return notice


def renamed_problem(problem: Problem, renamed: Mapping[Kind, Mapping[str, str]]) -> Problem:
    """With today's names in all that tells it from other problems, so that it stays one."""
    labels, key, cause = dict(problem.labels), problem.key, problem.cause
    for kind, names in renamed.items():
        if (old := labels.get(kind, "")) in names:
            labels[kind] = names[old]
            key = re.sub(rf"(^|/){old}$", rf"\g<1>{names[old]}", key)
            if kind == "feed":
                cause = re.sub(rf"^(topic of|field) {old}(?![\w-])", rf"\1 {names[old]}", cause)
    stage, _, sink = labels.get("stage", "").partition("-")
    if stage == "sink" and sink in renamed.get("sink", ()):
        key = labels["stage"] = f"sink-{renamed['sink'][sink]}"
    return replace(problem, key=key, cause=cause, labels=labels)


def sections_of(config: Config, kind: Kind) -> Mapping[str, Any]:
    sections: Mapping[str, Any] = getattr(config, f"{kind}s")
    return sections
