"""The sections that say where Headwater's processes run and connect."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_core import InitErrorDetails

from models.config.base import (
    Address,
    Listen,
    LocalPath,
    Names,
    OptionalTls,
    Period,
    Secret,
    Section,
    WebUrl,
    short_for,
    travels_in_the_clear,
)

# By mechanism: the settings that it needs, and those that it may have.
_LOGINS = {
    "OAUTHBEARER": (
        ("token_url", "client_id", "client_secret"),
        ("scope", "audience", "extensions", "tls"),
    ),
    "AWS_MSK_IAM": (("region",), ()),
}
_BY_PASSWORD = ("username", "password"), ()


def _extensions(pairs: dict[str, str]) -> dict[str, str]:
    for name, value in pairs.items():
        if not re.fullmatch(r"[A-Za-z]+", name) or name == "auth":
            raise ValueError(f"Kafka takes no extension named {name!r}; use only letters")
        if not re.fullmatch(r"[ -~]+", value):
            raise ValueError(f"the value of {name} must be printable ASCII, and not empty")
    return pairs


def _token_url(url: SecretStr) -> SecretStr:
    if travels_in_the_clear(url):
        raise ValueError("plain http would show the client's secret to the network; write https://")
    return url


class KafkaAuth(Section):
    """The SASL login at Kafka."""

    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] = (
        "SCRAM-SHA-512"
    )
    """The SASL mechanism. `AWS_MSK_IAM` needs the extra `msk`."""
    username: str | None = None
    """For PLAIN and SCRAM, the user."""
    password: SecretStr | None = None
    """That user's password."""
    token_url: Annotated[WebUrl, AfterValidator(_token_url)] | None = None
    """For OAUTHBEARER, the provider's token endpoint, which is asked with client credentials."""
    client_id: str | None = None
    """The client's id at that provider."""
    client_secret: Secret | None = None
    """That client's secret."""
    scope: str | None = None
    """The scopes to ask for, separated by spaces."""
    audience: str | None = None
    """The audience to ask for, where the provider wants one."""
    extensions: Annotated[dict[str, str], AfterValidator(_extensions)] = Field(default_factory=dict)
    """Sent to Kafka with the token, such as Confluent Cloud's logicalCluster and identityPoolId."""
    tls: OptionalTls = None
    """Certificates for an https token endpoint."""
    region: str | None = None
    """For AWS_MSK_IAM, the cluster's region. The credentials are found as AWS's tools find them."""

    @model_validator(mode="after")
    def _suits_its_mechanism(self) -> Self:
        needed, optional = _LOGINS.get(self.mechanism, _BY_PASSWORD)
        given = {name for name, value in self if value not in (None, {})} - {"mechanism"}
        if idle := sorted(given.difference(needed, optional)):
            users = (it for it, (some, more) in _LOGINS.items() if idle[0] in (*some, *more))
            raise ValueError(
                f"`{idle[0]}` does nothing with {self.mechanism}; remove it, or set `mechanism` "
                f"to {next(users, 'PLAIN or a SCRAM')}"
            )
        if missing := [name for name in needed if name not in given]:
            absent = InitErrorDetails(type="missing", loc=(missing[0],), input=None)
            raise ValidationError.from_exception_data(type(self).__name__, [absent])
        if self.tls and self.token_url and self.token_url.get_secret_value().startswith("http:"):
            raise ValueError("`tls` would do nothing; write the token_url with https://")
        return self


class Kafka(Section):
    """The connection to Kafka, and the settings of the topics there."""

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

    @model_validator(mode="after")
    def _iam_has_tls(self) -> Self:
        if self.auth and self.auth.mechanism == "AWS_MSK_IAM" and not self.tls:
            raise ValueError("MSK takes IAM only over TLS; add `tls: true`")
        return self


class Registry(Section):
    """The connection to a schema registry."""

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
    """The web server of the dashboard and the API."""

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
    """The settings of the worker process."""

    id: str | None = None
    """Stable across restarts, and unique. By default, made from the host name and web port."""
    session_timeout: Period = 15_000
    """How long a dead worker keeps its partitions before the others take them."""


class Problems(Section):
    """The settings of the built-in alerts about the pipeline itself."""

    after: Period = 60_000
    """How long an outage, such as a failing sink's, may last before it is a built-in alert."""


class WatchdogSettings(Section):
    """An outside URL that is requested for as long as alerting works."""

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
