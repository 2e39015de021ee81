"""The `edge` and `sources` sections."""

import platform
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from models.config.base import (
    Address,
    Duration,
    Listen,
    LocalPath,
    MqttUrl,
    Names,
    OptionalTls,
    Period,
    Renameable,
    Secret,
    Section,
    Size,
    SqlUrl,
    Text,
    TopicName,
    WebUrl,
    as_text,
    travels_in_the_clear,
)
from models.config.remote import S3, Location, RemotePath, Sftp, check_access, origin_of
from models.mqtt_filters import check_filter, split_share
from models.raw import MAX_PAYLOAD_BYTES
from models.times import DAY_MS

_MIN_SPOOL_BYTES = 100_000


def _topic_filters(filters: list[str]) -> list[str]:
    for text in filters:
        check_filter(text)
    return filters


def _attribute_names(*starts: str) -> AfterValidator:
    def check(names: list[str]) -> list[str]:
        for name in names:
            if not any(name.startswith(it) if it[-1] == "." else name == it for it in starts):
                forms = " or ".join(f"{it}NAME" if it[-1] == "." else it for it in starts)
                raise ValueError(f"this source has no attribute {name!r}; write {forms}")
        return names

    return AfterValidator(check)


def _spool_size(size: int) -> int:
    if size < _MIN_SPOOL_BYTES:
        raise ValueError("this is too small to hold a spool; give it at least 100kB")
    return size


def _payload_size(size: int) -> int:
    if not 0 < size <= MAX_PAYLOAD_BYTES:
        raise ValueError(f"give a size above zero, and at most {MAX_PAYLOAD_BYTES >> 20}MiB")
    return size


PayloadSize = Annotated[Size, AfterValidator(_payload_size)]


class SpoolSettings(Section):
    """The settings of an edge's queue on disk."""

    path: LocalPath = Field(Path("spool.db"), validate_default=True)
    """The file that holds messages until Kafka has them. One for each edge, on a local disk."""
    max_size: Annotated[Size, AfterValidator(_spool_size)] = 10**9
    """How much of the disk it may take."""
    when_full: Literal["wait", "drop_oldest"] = "wait"
    """Hold senders back, or evict the oldest messages to make room for fresh ones."""


def _relay_url(url: SecretStr) -> SecretStr:
    if travels_in_the_clear(url):
        raise ValueError("plain http is only for a relay on this machine; write https://")
    return url


def has_uplink(written: Any) -> bool:
    """An empty `url` is no uplink, so that a variable can decide it for each edge."""
    return written is not None and not (isinstance(written, dict) and written.get("url") == "")


class UplinkSettings(Section):
    """The relay that an edge ships through, in place of Kafka."""

    url: Annotated[WebUrl, AfterValidator(_relay_url)]
    """The `relay` source of another edge. If it is empty, this edge ships to Kafka."""
    token: Secret | None = None
    """The relay's `auth.token`, or this edge's password in its `auth.users`."""
    username: str | None = None
    """For Basic authentication. By default, this edge's name."""
    password: Secret | None = None
    """That user's password."""
    tls: OptionalTls = None
    """Certificates for the relay, or our own."""

    @property
    def address(self) -> Address:
        parts = urlsplit(self.url.get_secret_value())
        return Address(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        parts = urlsplit(self.url.get_secret_value())
        if sum(map(bool, (self.token, self.password, parts.password))) > 1:
            raise ValueError("only one login is sent; give `token`, `password` or one in the URL")
        if self.username and not self.password:
            raise ValueError("`username` needs a `password`; add it")
        if self.tls and parts.scheme == "http":
            raise ValueError("`tls` would do nothing; write the url with https://")
        return self


class Edge(Section):
    """The settings of the edge process."""

    id: str | None = Field(None, min_length=1, max_length=200)
    """This edge's name: stable, and unique. By default, the host name."""
    tags: dict[str, Text] = Field(default_factory=dict)
    """Sent with every message, as `meta.tags`."""
    spool: SpoolSettings = Field(default_factory=dict, validate_default=True)
    """Where messages wait on disk."""
    uplink: Annotated[
        UplinkSettings | None, BeforeValidator(lambda it: it if has_uplink(it) else None)
    ] = None
    """Ship to a relay over HTTPS. The edge then ignores `kafka`."""
    listen: Listen | None = None
    """Serve /metrics, /healthz and /readyz here. Off by default."""
    heartbeat: Period = 5_000
    """How often listening time is reported."""
    silent_after: Period = 120_000
    """How long before `edge_silent` and `source_down` fire."""

    @property
    def name(self) -> str:
        return self.id or platform.node()

    @property
    def backlog_wait(self) -> int:
        """How long a relay that an edge has left is given to deliver: an hour by default."""
        return 30 * self.silent_after


class EdgeSource(Renameable):
    """The settings of every source that an edge reads."""

    type: str
    edges: Names | None = None
    """The edges that run this source. By default, all."""

    def runs_on(self, edge: str) -> bool:
        return self.edges is None or edge in self.edges


class FetchedSource(EdgeSource):
    """A source that the edge fetches from, so that two edges could read the same data."""

    shared: bool = True
    """Only one of the edges that reach it reads it. `false` says that each has its own."""


class MqttSource(FetchedSource):
    """A source that subscribes to an MQTT broker."""

    type: Literal["mqtt"]
    """Subscribes to a broker, in a persistent session."""
    url: MqttUrl
    """The broker: mqtt://[user:password@]host[:port], mqtts:// for TLS, or ws:// or wss://."""
    topics: Annotated[Names, AfterValidator(_topic_filters)] = Field(min_length=1)
    """Topic filters, such as "trucks/#". Edges divide "$share/GROUP/trucks/#" among them."""
    username: str | None = None
    """In place of the one in the URL."""
    password: Secret | None = None
    """In place of the one in the URL."""
    tls: OptionalTls = None
    """Certificates for the broker, or our own."""
    version: Annotated[Literal["3.1.1", "5"] | None, BeforeValidator(as_text)] = None
    """By default 5, or 3.1.1 with a broker that refuses it."""
    client_id: str | None = Field(None, min_length=1)
    """Names our session. By default, made from the config's name, the edge's and the source's."""
    keepalive: Period = 30_000
    """A connection that stays silent for this long is given up."""
    session_expiry: Period = 30 * DAY_MS
    """How long an MQTT 5 broker is asked to queue messages while we are away."""
    in_flight: int = Field(1000, ge=1, le=50_000)
    """How many messages an MQTT 5 broker may send ahead of our acknowledgements."""
    keep: Annotated[Names, _attribute_names("mqtt.user.")] = Field(default_factory=list)
    """User properties to keep besides those that the config reads, such as mqtt.user.site."""

    @property
    def shared_filters(self) -> list[str]:
        return [text for text in self.topics if split_share(text)[0]]


class Listener(EdgeSource):
    """A source that listens on a port."""

    listen: Listen
    """The address to listen on. Devices on other machines need one such as 0.0.0.0:5005."""
    tls: OptionalTls = None
    """Our `cert` and `key`. With a `ca`, each sender must show a certificate signed by it."""

    @model_validator(mode="after")
    def _has_certificate(self) -> Self:
        if self.tls and not self.tls.cert:
            raise ValueError("a listener's `tls` needs a certificate; add tls.cert and tls.key")
        return self


class TcpSource(Listener):
    """A source that accepts messages over TCP connections."""

    type: Literal["tcp"]
    """Listens for lines, on one connection or many."""
    delimiter: Annotated[str, Field(min_length=1, max_length=16)] | Literal[False] = "\n"
    """What ends a message. With `false`, all that a connection sends is one message."""
    max_size: PayloadSize = 2**20
    """A longer message is refused."""


class HttpAuth(Section):
    """The login that an `http` source asks of its senders."""

    username: str | None = None
    """For Basic authentication."""
    password: Secret | None = None
    """That user's password."""
    users: dict[str, Secret] = Field(default_factory=dict)
    """More users, each with its password."""
    token: Secret | None = None
    """Sent as `Authorization: Bearer TOKEN`."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("`username` and `password` go together; add the other")
        if not (self.password or self.users or self.token):
            raise ValueError("nobody could log in; give `username` and `password`, or a `token`")
        return self


class HttpSource(Listener):
    """A source that accepts messages in HTTP requests."""

    type: Literal["http"]
    """Takes the body of each POST or PUT, on any path, or the query of one with no body."""
    methods: list[Literal["GET", "POST", "PUT"]] = Field(["POST", "PUT"], min_length=1)
    """The methods to accept. Add GET for devices that send their readings in a URL."""
    auth: HttpAuth | None = None
    """Who may send."""
    open: bool = False
    """Let anybody send, even beyond loopback."""
    reply: Text = ""
    """The body of our answer. OwnTracks wants "[]"."""
    max_size: PayloadSize = MAX_PAYLOAD_BYTES
    """A larger body is refused."""
    keep: Annotated[
        Names, _attribute_names("http.header.", "http.query.", "http.user", "http.path")
    ] = Field(default_factory=list)
    """Attributes to keep besides those that the config reads, such as http.header.x-site-*."""

    @model_validator(mode="after")
    def _is_guarded(self) -> Self:
        if not (self.listen.is_loopback or self.auth or self.open or (self.tls and self.tls.ca)):
            raise ValueError(
                f"anybody who can reach {self.listen} could send readings; "
                "add `auth`, or `open: true` if that is meant"
            )
        return self


class RelaySource(Listener):
    """A source that accepts other edges' shipments, and passes them on."""

    type: Literal["relay"]
    """Takes the shipments of other edges, and forwards them by this edge's uplink."""
    auth: HttpAuth | None = None
    """Who may send. Each of `users` may speak only as the edge of that name."""
    speaks_for: dict[str, Names] = Field(default_factory=dict)
    """For each of `auth.users` that is a relay, the edges behind it, such as "shop-*"."""

    @model_validator(mode="after")
    def _is_guarded(self) -> Self:
        if not (self.listen.is_loopback or self.tls):
            raise ValueError("plain http is only for loopback; add `tls`, with a cert and a key")
        if not (self.listen.is_loopback or self.auth or (self.tls and self.tls.ca)):
            raise ValueError(f"anybody who can reach {self.listen} could be an edge; add `auth`")
        if unknown := sorted(self.speaks_for.keys() - (self.auth.users if self.auth else ())):
            raise ValueError(f"`speaks_for` names {unknown[0]!r}; add that to `auth.users`")
        return self


class FileSource(FetchedSource):
    """A source that reads files."""

    type: Literal["file"]
    """Reads the files that are dropped in a folder, or follows files as they grow."""
    path: Location
    """A file, a folder or a pattern such as inbox/*.csv, which may be at sftp:// or s3://."""
    sftp: Sftp | None = None
    """How to log in to the server of sftp://USER@HOST/PATH, and how to know it."""
    s3: S3 | None = None
    """The server and keys for s3://BUCKET/PATH."""
    tail: bool = False
    """Send each line as it is written, through rotation, and not each file whole."""
    after: Literal["keep", "move", "delete"] = "keep"
    """What to do with a dropped file once it is stored."""
    move_to: Location | None = None
    """Where `after: move` puts it. By default, done/ in the watched folder."""
    every: Period = 500
    """How often to look. On a server, the default is 10s."""
    settle: Duration = 2_000
    """How long a file must stay unchanged to be read. The default is 30s on SFTP, and 0 on S3."""

    @model_validator(mode="before")
    @classmethod
    def _with_a_servers_defaults(cls, given: Any) -> Any:
        path = str(given.get("path", "")).lower() if isinstance(given, dict) else ""
        if "://" not in path:
            return given
        return {"every": "10s", "settle": "30s" if path.startswith("sftp:") else "0"} | given

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.tail and self.after != "keep":
            raise ValueError("a tailed file is never finished; remove `after` or `tail`")
        if self.move_to and self.after != "move":
            raise ValueError("`move_to` would do nothing; add `after: move`")
        check_access(self.path, s3=self.s3, sftp=self.sftp)
        if self.tail and isinstance(self.path, RemotePath):
            raise ValueError(
                "only local files are tailed; without `tail`, a file that grows gives its new lines"
            )
        if self.move_to and origin_of(self.move_to) != origin_of(self.path):
            raise ValueError("`move_to` must be where `path` is: begin both in the same way")
        return self


class PollSource(FetchedSource):
    """A source that fetches a URL at intervals."""

    type: Literal["poll"]
    """Fetches a URL again and again."""
    url: WebUrl
    """It may hold a user and password."""
    every: Period = 60_000
    """How often to ask."""
    timeout: Period = 120_000
    """How long one answer may take."""
    headers: dict[str, Secret] = Field(default_factory=dict)
    """Sent with each request, such as an API key."""
    tls: OptionalTls = None
    """Certificates for the server, or our own."""


class SqlSource(FetchedSource):
    """A source that reads new rows from a database."""

    type: Literal["sql"]
    """Sends each new row of a table as a JSON object."""
    url: SqlUrl
    """postgresql://user:password@host/database, the same with mysql://, or sqlite:///FILE."""
    table: str = Field(min_length=1)
    """A table or view, which may start with its schema."""
    cursor: str = Field(min_length=1)
    """An indexed column that rises with each new or changed row, such as an id or a time."""
    every: Period = 10_000
    """How often to look."""
    overlap: Duration = 60_000
    """How long to keep looking behind the cursor for rows that were written out of order."""


class KafkaSource(Renameable):
    """A source that the workers read straight from Kafka."""

    type: Literal["kafka"]
    """Read by the workers, with no edge."""
    topic: TopicName
    """The topic that the workers read, from its earliest record."""


Source = Annotated[
    MqttSource
    | TcpSource
    | HttpSource
    | FileSource
    | PollSource
    | SqlSource
    | KafkaSource
    | RelaySource,
    Field(discriminator="type"),
]
