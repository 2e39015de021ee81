"""Follows edge nodes as a Sparkplug host does, and makes records of their messages.

A birth's aliases hold until the death of its node or device, or the node's next birth. After that
they may mean other metrics, so data that has only an alias is refused until a birth has come.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from feeds.fields.cells import SenderRecord
from feeds.formats.base import BadRow, Undecodable, excerpt
from feeds.formats.sparkplug.payload import (
    AS_SENT,
    UnknownType,
    is_good,
    parse_payload,
    value_of,
)
from feeds.memory.births import Birth, Births, NodeSession
from feeds.plans.matching import MAX_TOPIC_LENGTH
from models.readings import Meta

MAX_METRICS = 100_000  # In one message.
MAX_NAME = 512  # Characters of a metric's name, with those of the templates around it.

_NAMESPACE = "spBv1.0"
_SKEW_MS = 30_000  # How far a node's clock may be from the edge's, and still be taken for right.
OWN_NAMES = frozenset({"group", "node", "device", "online", "missed", "timestamp", "sent"})
_UNBORN = Birth(0)

Records = list[SenderRecord | BadRow]
_Metric = tuple[str, str | None, Any]  # With its whole name, if known, and its field of value.


class _Topic(NamedTuple):
    """The parts of a Sparkplug topic."""

    kind: str  # BIRTH, DATA or DEATH.
    group: str
    node: str
    device: str  # Empty for the node itself.

    @property
    def sender(self) -> str:
        return "/".join(filter(None, self[1:]))


def read_message(content: bytes, meta: Meta, births: Births) -> Records:
    """Raises Undecodable. Commands and hosts' states give no record."""
    # A bridge to Kafka puts the MQTT topic in the record's key.
    is_bridged = meta.peer and meta.peer.startswith(_NAMESPACE)
    if not (topic := _parse_topic((meta.peer if is_bridged else meta.topic) or "")):
        return []
    message = _Message(topic, meta, births)
    try:
        payload = parse_payload(content)
        if topic.kind == "DEATH":
            return message.death(payload)
        return (message.birth if topic.kind == "BIRTH" else message.data)(payload, content)
    except Undecodable:
        if topic.kind == "BIRTH":
            message.void_aliases()
        raise


@lru_cache(maxsize=2**14)
def _parse_topic(topic: str) -> _Topic | None:
    match topic.split("/") if len(topic) <= MAX_TOPIC_LENGTH else []:
        case ["spBv1.0", "STATE", _] | ["STATE", _] | ["spBv1.0", _, "NCMD" | "DCMD", *_]:
            return None
        case ["spBv1.0", group, "NBIRTH" | "NDATA" | "NDEATH" as kind, node] if group and node:
            return _Topic(kind[1:], group, node, "")
        case ["spBv1.0", group, "DBIRTH" | "DDATA" | "DDEATH" as kind, node, device] if (
            group and node and device
        ):
            return _Topic(kind[1:], group, node, device)
    raise Undecodable(
        f"{excerpt(topic)} is not a Sparkplug topic, such as spBv1.0/GROUP/NDATA/NODE; "
        "in a file or a test, give each message with its `topic`"
    )


class _Message:
    """One message's effect on its node's session, and its records."""

    __slots__ = ("_births", "_meta", "_node", "_sent", "_session", "_topic")

    def __init__(self, topic: _Topic, meta: Meta, births: Births) -> None:
        self._topic, self._meta, self._births = topic, meta, births
        self._node = f"{meta.edge}/{topic.group}/{topic.node}"
        self._session: NodeSession = births.session(self._node, meta.received)
        self._sent = 0  # The payload's stamp, where its metrics may have others.

    def void_aliases(self) -> None:
        """A node's birth ends its devices' births too. They stay online, for its death to end."""
        online, device = self._births.online(self._node), self._topic.device
        for each in [device] if device else list(online):
            if each in online:
                self._births.declare(self._node, each, Birth(self._meta.ingested))

    def birth(self, payload: Any, content: bytes) -> Records:
        session, birth = self._session, Birth(self._meta.ingested)
        metrics = _metrics(payload, _UNBORN)
        for name, _, metric in metrics:
            if not name:
                raise Undecodable(f"the birth of {self._topic.sender} has a metric with no name")
            birth.types[name] = metric.datatype
            # Some senders give the alias 0 to all that have none.
            if metric.HasField("alias") and birth.names.setdefault(metric.alias, name) != name:
                if metric.alias:
                    raise Undecodable(
                        f"the birth of {self._topic.sender} gives the alias {metric.alias} to both "
                        f"{excerpt(birth.names[metric.alias])} and {excerpt(name)}"
                    )
                birth.names[0] = ""
        if not self._topic.device:
            self.void_aliases()
            session.seq, session.bd_seq = None, _bd_seq(payload)
        self._births.declare(self._node, self._topic.device, birth)
        stamp = payload.timestamp or max((metric.timestamp for *_, metric in metrics), default=0)
        if session.died and 0 < session.died - stamp <= _SKEW_MS:
            stamp = session.died  # Or it would be older than the death that it ends, and so late.
        records, unread = self._records(payload, metrics, birth, stamp)
        return [*records, BadRow(self._why_unread(unread, birth), content)] if unread else records

    def data(self, payload: Any, content: bytes) -> Records:
        device, self._sent = self._topic.device, payload.timestamp
        birth = self._births.online(self._node).get(device) or _UNBORN
        metrics = _metrics(payload, birth)
        records, unread = self._records(payload, metrics, birth, payload.timestamp)
        if unread and len(unread) == len(metrics):
            raise Undecodable(self._why_unread(unread, birth))
        if birth is _UNBORN:
            self._births.declare(self._node, device, Birth(self._meta.ingested))
        return [*records, BadRow(self._why_unread(unread, birth), content)] if unread else records

    def death(self, payload: Any) -> Records:
        session, device = self._session, self._topic.device
        if device:
            missed, devices, stamp = self._count_missed(payload), [device], payload.timestamp
        elif None not in (bd_seq := _bd_seq(payload), session.bd_seq) and bd_seq != session.bd_seq:
            return []  # The will of an earlier connection, which the broker has sent late.
        else:
            missed, devices = 0, sorted({"", *self._births.online(self._node)})
            # A will was stamped when its node connected.
            stamp = payload.timestamp if 0 < session.stamp < payload.timestamp else 0
            session.seq = None
        if not stamp:
            received = self._meta.received
            stamp = session.stamp if 0 < session.stamp - received <= _SKEW_MS else received
        session.died = stamp
        for each in devices:
            self._births.declare(self._node, each, None)
        return [self._record(each, stamp, False) | {"missed": missed} for each in devices]

    def _records(
        self, payload: Any, metrics: list[_Metric], birth: Birth, stamp: int
    ) -> tuple[Records, list[Any]]:
        """One for each stamp, oldest first; and the metrics that cannot be read."""
        is_birth, device, types = self._topic.kind == "BIRTH", self._topic.device, birth.types
        by_stamp: dict[tuple[int, bool], dict[str, Any]] = {}
        records, unread = [], []
        record: dict[str, Any] = {}
        last_at = last_is_past = None
        for name, kind, metric in metrics:
            if not name:
                unread.append(metric)
                continue
            if kind in AS_SENT:
                value = getattr(metric, kind)
            elif kind == "template_value":
                continue
            else:
                try:
                    value = value_of(metric, kind, types.get(name) or metric.datatype)
                except UnknownType:
                    unread.append(metric)
                    continue
            if metric.is_null or (metric.HasField("properties") and not is_good(metric.properties)):
                value = None
            # A birth tells how things are now, though its metrics say when they last changed.
            is_past = metric.is_historical
            at = metric.timestamp or stamp if is_past or not is_birth else stamp
            if at != last_at or is_past is not last_is_past or name in record:
                name = f"metrics.{name}" if name in OWN_NAMES else name
                record, last_at, last_is_past = by_stamp.get((at, is_past)) or {}, at, is_past
                if not record or name in record:
                    online = None if is_past else True
                    records.append(record := self._record(device, at, online))
                    by_stamp[at, is_past] = record
            record[name] = value
        records = records or [self._record(device, stamp, True)]
        if len(records) > 1:
            records.sort(key=lambda record: record["timestamp"] or self._meta.received)
        session = self._session
        records[-1]["missed"] = self._count_missed(payload)
        session.stamp = max(stamp, records[-1]["timestamp"] or 0) or session.stamp
        if not is_birth:
            session.died = None
        return list(records), unread

    def _record(self, device: str, stamp: int, online: bool | None) -> dict[str, Any]:
        topic = self._topic
        return {
            "group": topic.group,
            "node": topic.node,
            "device": device or None,
            "timestamp": stamp or None,
            "sent": self._sent or stamp or None,
            "online": online,
            "missed": 0,
        }

    def _count_missed(self, payload: Any) -> int:
        """The node's messages that `seq` shows to be lost since the last one."""
        session, last = self._session, self._session.seq
        if not payload.HasField("seq"):
            return 0
        step = 1 if last is None else (payload.seq - last) % 256
        if not step or (step > 128 and payload.timestamp <= session.stamp):
            return 0  # A repeat, or one that others have overtaken.
        session.seq = payload.seq % 256
        return int(step - 1)

    def _why_unread(self, unread: list[Any], birth: Birth) -> str:
        first = unread[0]
        what = f"the type of {excerpt(first.name)}" if first.name else f"the alias {first.alias}"
        sender = self._topic.sender
        cause = (
            f"the birth of {sender} did not give {what}"
            if birth.types
            else f"no birth of {sender} has been heard since it connected, so {what} is not known"
        )
        return (
            f"{cause}; restart the node, or have your SCADA host send it `Node Control/Rebirth`, "
            "which Headwater never does; then run `headwater dead redrive`"
        )


def _metrics(payload: Any, birth: Birth) -> list[_Metric]:
    found: list[_Metric] = []
    _add_members(found, payload.metrics, "", birth.names)
    return found


def _add_members(
    found: list[_Metric], metrics: Sequence[Any], prefix: str, names: Mapping[int, str]
) -> None:
    """A template's members follow it, named like `Pump/Speed`."""
    if len(found) + len(metrics) > MAX_METRICS:
        raise Undecodable(f"the payload has over {MAX_METRICS:,} metrics")
    for metric in metrics[:]:  # A slice is quicker to go through.
        if name := metric.name:
            if type(name) is not str or len(name := prefix + name) > MAX_NAME:
                raise Undecodable(f"a metric's name is not text of up to {MAX_NAME} characters")
        elif (alias := metric.alias) or metric.HasField("alias"):
            name = names.get(alias, "")
        kind = metric.WhichOneof("value")
        if kind != "template_value" or not name:
            found.append((name, kind, metric))
        elif not metric.template_value.is_definition:
            found.append((name, kind, metric))
            _add_members(found, metric.template_value.metrics, f"{name}/", names)


def _bd_seq(payload: Any) -> int | None:
    for metric in payload.metrics:
        if metric.name == "bdSeq":
            return int(metric.long_value or metric.int_value)
    return None
