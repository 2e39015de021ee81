"""Records of NAME.raw that come from an operator or a worker, and not from an edge."""

from msgspec import Struct

from models.outputs import Dead
from models.problems import DATA_LOST, Problem
from models.versioned import Codec


class RetireEdge(Struct, tag="retire"):
    """A request to forget the edge that is the record's key."""


class Skipped(Struct, tag="skipped"):
    """A notice that Kafka's retention removed records that a stage had not read."""

    stage: str
    topic: str
    partition: int
    records: int

    def problem(self) -> Problem:
        return Problem(
            rule=DATA_LOST,
            key=self.topic,
            cause=self.stage,
            what=f"Kafka's retention removed part of {self.topic} "
            f"before the {self.stage} stage read it",
            remedy="raise that topic's retention above the longest outage",
            labels={"stage": self.stage},
            count=self.records,
            unit="record",
            values={"topic": self.topic, "stage": self.stage, "records": self.records},
        )


class Redrive(Struct, tag="redrive"):
    """A request to route a dead letter's message again, or to give it to its sink again.

    It is ignored if that has been done.
    """

    letter: Dead
    written: int = 0  # When the letter was.
    oldest: int = 0  # When the oldest letter in Kafka was. Those from before can be forgotten.


class Strayed(Struct, tag="strayed"):
    """A pointer to a record of the edge that is its key, in another partition than the edge's."""

    partition: int
    offset: int


Notice = RetireEdge | Skipped | Redrive | Strayed

_MARK = b"!"  # No shipment starts with it.
_NOTICE: Codec[Notice] = Codec("notice", Notice)


def encode_notice(notice: Notice) -> bytes:
    return _MARK + _NOTICE.encode(notice)


def decode_notice(stored: bytes) -> Notice | None:
    return _NOTICE.decode(stored[1:]) if stored.startswith(_MARK) else None
