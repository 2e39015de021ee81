"""The `inhibit` section."""

from pydantic import Field

from models.config.base import Duration, Names, Section


class Inhibit(Section):
    """Which open alerts hold back the notifications of which others."""

    while_: Names = Field(alias="while", min_length=1)
    """The rule whose alerts are the cause, or a list of them. It may be a built-in alert."""
    hold: Names = Field(min_length=1)
    """The rules whose alerts page nobody meanwhile. They still fire, and are shown."""
    same: Names = Field(default_factory=list)
    """The labels that both alerts must have, with equal values. By default, none."""
    wait: Duration = 30_000
    """How long an alert that could be held waits for its cause, before it pages."""
    grace: Duration = 600_000
    """How long it stays held after its cause has resolved."""
