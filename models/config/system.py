"""The sections that say where Headwater's processes run and connect."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from models.config.base import (
    Address,
    Listen,
    LocalPath,
    Names,
    OptionalTls,
    Period,
    Section,
    WebUrl,
    short_for,
)


class KafkaAuth(Section):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "SCRAM-SHA-512"
    """The SASL mechanism."""
    username: str
    """The SASL user."""
    password: SecretStr
    """That user's password."""


class Kafka(Section):
    servers: str = "127.0.0.1:9092"
    """Bootstrap brokers, separated by commas."""
    partitions: int = Field(8, ge=1, le=1000)
    """Of each topic, and so the most workers that can share a stage. `repartition` raises it."""
    replication: int | None = Field(None, ge=1)
    """Copies of each new topic. By default three, or as many as there are brokers."""
    retention: Period = 30 * 86_400_000
    """How long the topics keep their history. Lowering it deletes what is older."""
    tls: OptionalTls = None
    """Connect with TLS."""
    auth: KafkaAuth | None = None
    """Log in with SASL."""


class Registry(Section):
    url: SecretStr | None = None
    """A Confluent-compatible schema registry. Without it, the built-in one serves /registry."""
    tls: OptionalTls = None
    """Certificates for an https registry."""


def _tile_url(url: str) -> str:
    if not re.match(r"https?://[\w.:-]+/", url) or not all(f"{{{axis}}}" in url for axis in "zxy"):
        example = "https://tiles.example.com/{z}/{x}/{y}.png"
        raise ValueError(f"this is not a tile server's URL; name one host, as in {example}")
    return url


class Web(Section):
    listen: Listen = Address("127.0.0.1", 6066)
    """Where the dashboard and the API listen."""
    token: SecretStr | None = None
    """Required of every request but the health checks. Must be set to listen beyond loopback."""
    hosts: Names = Field(default_factory=list)
    """Further names that browsers reach it by, such as a proxy's. Others are refused."""
    tiles: Annotated[str, AfterValidator(_tile_url)] | None = None
    """A tile server for the map, like https://tiles.example.com/{z}/{x}/{y}.png."""
    tiles_credit: str = ""
    """The credit that those tiles ask for, shown on the map."""
    store: LocalPath | None = None
    """The folder for the views' database. By default, .headwater/views in the working directory."""


class Worker(Section):
    id: str | None = None
    """Stable across restarts, and unique. By default, made from the host name and web port."""
    session_timeout: Period = 15_000
    """How long a dead worker keeps its partitions before the others take them."""


class Problems(Section):
    after: Period = 60_000
    """How long an outage, such as a failing sink's, may last before it is a built-in alert."""


class WatchdogSettings(Section):
    url: WebUrl
    """The address to GET."""
    every: Period = 60_000
    """The time between two requests."""
    tls: OptionalTls = None
    """Certificates for an https address."""


Watchdog = Annotated[
    WatchdogSettings,
    BeforeValidator(short_for("url"), json_schema_input_type=str | WatchdogSettings),
]
