"""The `lookups` and `feeds` sections."""

from typing import Literal

from pydantic import Field

from models.config.base import LocalPath, Names, Section, TopicName


class Lookup(Section):
    pass


class Feed(Section):
    from_: Names = Field(alias="from")
    """A source or another feed, or a list of them."""
    topic: TopicName | Literal[False] | None = None
    """Where its readings go, as Avro. By default NAME.feed.FEED; `false` for nowhere."""
    schema_: LocalPath | None = Field(None, alias="schema")
    """An Avro schema file for that topic. By default, one is derived from the fields."""
