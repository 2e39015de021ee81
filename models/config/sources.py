"""The `edge` and `sources` sections."""

from typing import Annotated, Literal

from pydantic import Field, SecretStr

from models.config.base import Listen, Names, Period, Section, TopicName


class Edge(Section):
    id: str | None = None
    """This edge's name. By default, the host name."""
    tags: dict[str, str] = Field(default_factory=dict)
    """Sent with every message, as `meta.tags`."""
    heartbeat: Period = 5_000
    """How often listening time is reported."""
    silent_after: Period = 120_000
    """How long before `edge_silent` and `source_down` fire."""


class EdgeSource(Section):
    edges: Names | None = None
    """The edges that run this source. By default, all."""


class MqttSource(EdgeSource):
    type: Literal["mqtt"]
    url: SecretStr
    topics: Names


class TcpSource(EdgeSource):
    type: Literal["tcp"]
    listen: Listen


class KafkaSource(Section):
    type: Literal["kafka"]
    topic: TopicName
    """The topic that the workers read, from its earliest record."""


Source = Annotated[MqttSource | TcpSource | KafkaSource, Field(discriminator="type")]
