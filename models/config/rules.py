"""The `schedules` and `rules` sections."""

from pydantic import Field

from models.config.base import Names, Section, TopicName


class Schedule(Section):
    pass


class Rule(Section):
    from_: Names = Field(alias="from")
    """A feed, several that share keys, or another rule."""
    topic: TopicName | None = None
    """A topic for a further copy of its output."""
