"""The `sinks` section."""

from models.config.base import Section


class Sink(Section):
    pass
