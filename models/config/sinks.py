"""The `sinks` section."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    ConfigDict,
    Discriminator,
    Field,
    SecretStr,
    Tag,
    field_validator,
    model_validator,
)

from models.config.base import (
    Duration,
    Expr,
    Exprs,
    MqttUrl,
    Names,
    OptionalTls,
    Period,
    Renameable,
    Secret,
    Section,
    Size,
    SqlUrl,
    WebUrl,
)
from models.config.remote import S3, Location, check_access

ALERTS = "alerts"
BUILT_IN_SINKS = ("notify", "alertmanager", "http", "mqtt", "sql", "files")

FileFormat = Literal["parquet", "orc", "jsonl", "csv", "raw", "flowfile"]
Partitioning = Literal["hour", "day", "month", "none"]


class BaseSink(Renameable):
    """The settings that every sink has."""

    from_: Names = Field(alias="from", min_length=1)
    """`alerts`, a feed or a rule, or a list of them."""
    where: Expr | None = None
    """Only records for which this is true are sent."""
    start: Literal["now", "earliest"] | None = None
    """Where it begins. By default `now` for mqtt, notify, alertmanager, and http from alerts."""
    run_on: Literal["worker", "edge"] = "worker"
    """With `edge`, each edge runs it on its own readings, uplink or not. For mqtt, http, notify."""

    @property
    def runs_on_edge(self) -> bool:
        return self.run_on == "edge"


class Digest(Section):
    """How a `notify` sink gathers many alerts into one message."""

    over: int = Field(10, ge=1)
    """How many notifications a worker sends singly in one period."""
    every: Period = 60_000
    """That period. The rest are gathered, and sent as one message at its end."""


class Addressing(Section):
    """Where a `notify` sink finds the addresses for each alert."""

    lookup: str
    """The lookup that has the addresses."""
    by: Exprs
    """The key of an alert's row, such as labels.site. A list, for a key of several columns."""
    column: str
    """The column of Apprise URLs. It is kept secret, so feeds and rules cannot read it."""


class NotifySink(BaseSink):
    """A sink that tells people of alerts."""

    type: Literal["notify"]
    """Chat, e-mail and pagers, through Apprise."""
    url: SecretStr
    """An Apprise URL, such as slack://... or mailto://..."""
    to: Addressing | None = None
    """Take each alert's address from a lookup. `url` then gets the alerts that have none."""
    title: str | None = None
    """A template, with expressions in braces. By default the state, rule and key."""
    message: str | None = None
    """A template for the body. By default the alert's message, times, values and labels."""
    during: str | None = None
    """A schedule. Outside it nothing is sent, and an alert that is still firing waits for it."""
    after: Duration = 0
    """Send an alert only if it is still firing, and not acknowledged, this much later."""
    repeat: Period | None = None
    """Send it again this often, until it resolves or is acknowledged."""
    resolved: bool = True
    """Also say when an alert that was sent resolves."""
    digest: Digest = Field(default_factory=Digest)
    """When a storm becomes one message."""


class Credentials(Section):
    """A sink's login at a web server."""

    username: str | None = None
    """For basic authentication."""
    password: Secret | None = None
    """That user's password."""
    token: Secret | None = None
    """Sent as a bearer token, in place of those two."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.token) == bool(self.username):
            raise ValueError("give either a `token`, or a `username` and `password`")
        return self


class WebSink(BaseSink):
    """What the sinks that make HTTP requests have in common."""

    url: WebUrl
    """Where to send them."""
    headers: dict[str, Secret] = Field(default_factory=dict)
    """Added to every request. Their values are kept secret."""
    auth: Credentials | None = None
    """Credentials for the receiver."""
    tls: OptionalTls = None
    """Certificates for an https receiver."""
    timeout: Period = 30_000
    """How long to wait for an answer before trying again."""

    @model_validator(mode="after")
    def _sendable(self) -> Self:
        for name, value in self.headers.items():
            lines = value.get_secret_value().strip().splitlines()
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or len(lines) > 1:
                raise ValueError(f"the header {name!r} cannot be sent; write one line, Name: value")
        authorized = self.auth or "authorization" in map(str.lower, self.headers)
        if authorized and urlsplit(self.url.get_secret_value()).username:
            raise ValueError("the url holds credentials too; give them in one place")
        return self


class HttpSink(WebSink):
    """A sink that sends events in HTTP requests."""

    type: Literal["http"]
    """A request for each record, or for each batch."""
    method: Literal["POST", "PUT", "PATCH"] = "POST"
    """The request's method."""
    format: Literal["json", "wso2_json", "wso2_text"] = "json"
    """Headwater's own JSON, or one of WSO2's default mappings."""
    batch: int | None = Field(None, ge=1, le=10_000)
    """Send arrays of up to this many records. By default, each record goes alone."""
    expire_after: Period | Literal[False] | None = None
    """On an edge, drop what has waited this long, but for open incidents. By default, never."""

    @model_validator(mode="after")
    def _fits_its_format(self) -> Self:
        if self.batch and self.format == "wso2_text":
            raise ValueError("the text mapping holds one event in a request; remove `batch`")
        return self


class AlertmanagerSink(WebSink):
    """A sink that keeps Prometheus's Alertmanager told of the open alerts."""

    type: Literal["alertmanager"]
    """Alerts for Prometheus's Alertmanager."""
    url: WebUrl
    """Its address, such as http://127.0.0.1:9093."""
    resend: Period = 30_000
    """How often the open alerts are sent again."""


class MqttSink(BaseSink):
    """A sink that publishes events to an MQTT broker."""

    type: Literal["mqtt"]
    """A message for each record."""
    url: MqttUrl
    """The broker: mqtt://[user:password@]host[:port], mqtts:// for TLS, or ws:// or wss://."""
    username: str | None = None
    """In place of the one in the URL."""
    password: Secret | None = None
    """In place of the one in the URL."""
    topic: str
    """A template, such as "fridges/{key}/alarm". Each expression stays within one level."""
    message: str | None = None
    """A template for the payload. By default, the record's JSON."""
    qos: Literal[0, 1, 2] = 1
    """With 0, the broker confirms nothing, and a message can be lost."""
    retain: bool = False
    """Have the broker keep each topic's last message for new subscribers."""
    tls: OptionalTls = None
    """Certificates for an mqtts or wss broker."""
    expire_after: Period | Literal[False] | None = None
    """On an edge, drop what has waited this long, but for open incidents. By default, 10m."""


class SqlSink(BaseSink):
    """A sink that writes rows to a database table."""

    type: Literal["sql"]
    """A row for each record."""
    url: SqlUrl
    """postgresql://user:password@host/database, the same with mysql://, or sqlite:///FILE."""
    table: str | None = Field(None, min_length=1)
    """Created if it is missing, and may start with a schema. By default, the sink's name."""
    upsert: Names = Field(default_factory=list)
    """Keep only the newest row for each value of these columns. By default, keep every row."""


class FilesSink(BaseSink):
    """A sink that writes files to a folder or a bucket."""

    type: Literal["files"]
    """Files in a folder, partitioned by time."""
    path: Location
    """The folder, or s3://BUCKET/FOLDER. Give every worker the same one."""
    s3: S3 | None = None
    """The server and keys for such a bucket."""
    format: FileFormat = "jsonl"
    """`raw` writes a file for each record; the others hold many."""
    partition: Partitioning = "day"
    """The span of each subfolder, by the record's own time in UTC."""
    max_size: Size = 64_000_000
    """Finish the open files once they hold this much."""
    max_age: Period = 60_000
    """Finish them this long after their first record, at the latest."""
    content: str | None = None
    """For `raw` and `flowfile`: the field that holds the content. By default, the bytes field."""
    name: str | None = None
    """For `raw` and `flowfile`: a template for the end of a file's name, such as "{key}.jpg"."""

    @field_validator("format", mode="before")
    @classmethod
    def _json_is_lines(cls, value: Any) -> Any:
        return "jsonl" if value in ("json", "ndjson") else value

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        check_access(self.path, s3=self.s3)
        return self


class PluginSink(BaseSink):
    """A sink of a plugin's type. Every other key is an option of the plugin's."""

    model_config = ConfigDict(extra="allow")

    type: str
    """The name that a plugin registered."""

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return [("type", self.type)]  # Any option may be a secret.


def _kind(sink: Any) -> str:
    given = sink.get("type") if isinstance(sink, dict) else getattr(sink, "type", None)
    return str(given) if given in BUILT_IN_SINKS else "plugin"


Sink = Annotated[
    Annotated[NotifySink, Tag("notify")]
    | Annotated[AlertmanagerSink, Tag("alertmanager")]
    | Annotated[HttpSink, Tag("http")]
    | Annotated[MqttSink, Tag("mqtt")]
    | Annotated[SqlSink, Tag("sql")]
    | Annotated[FilesSink, Tag("files")]
    | Annotated[PluginSink, Tag("plugin")],
    Discriminator(_kind),
]
