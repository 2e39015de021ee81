"""The config that `init` proposes, before it is text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from feeds.infer.drafts import Draft
from feeds.infer.notes import Note
from feeds.messages import Message


class Variable(str):
    """Text such as `${MQTT_PASSWORD}`, which the config's reader is meant to fill in."""


@dataclass(slots=True)
class PlanEntry:
    """A source or a rule, with what there is to say of it."""

    name: str
    settings: dict[str, Any]
    notes: list[Note] = field(default_factory=list)


@dataclass(slots=True)
class Plan:
    """Sources, feeds and rules, with the messages that each source would have taken."""

    sources: list[PlanEntry] = field(default_factory=list)
    feeds: list[Draft] = field(default_factory=list)
    rules: list[PlanEntry] = field(default_factory=list)
    messages: dict[str, list[Message]] = field(default_factory=dict)

    @property
    def sections(self) -> dict[str, Sequence[PlanEntry | Draft]]:
        return {"sources": self.sources, "feeds": self.feeds, "rules": self.rules}

    @property
    def doubts(self) -> list[tuple[str, Note]]:
        """Each with the name of what it is about."""
        entries = (entry for section in self.sections.values() for entry in section)
        return [(entry.name, note) for entry in entries for note in entry.notes if note.unsure]

    def add_source(self, source: PlanEntry, feeds: list[Draft], messages: list[Message]) -> None:
        """A feed that reads other feeds has its `from` already."""
        self.sources.append(source)
        self.messages[source.name] = messages
        for feed in feeds:
            if "format" in feed.settings:
                feed.settings.setdefault("from", []).append(source.name)
            if not any(feed is each for each in self.feeds):
                self.feeds.append(feed)
