"""What a ledger shows to be lost, in the words that both the edge and the workers use."""

from collections.abc import Iterator
from dataclasses import dataclass

from models.problems import DATA_LOST, Problem

_EVICTED = "its spool was full or damaged", "mend its uplink, or raise edge.spool.max_size"
_EXPIRED = "they left Kafka unread", "raise kafka.retention"
_CHECK_RELAYS = (
    "check the relays' spools, and kafka.retention; any that a relay still delivers are taken"
)
_LOST_ON_THE_WAY = "a relay acknowledged them, and they have not come", _CHECK_RELAYS


@dataclass(frozen=True, slots=True)
class Loss:
    """What one edge has lost, counted by cause, to be reported as `data_lost`."""

    edge: str
    evicted: int  # Messages.
    expired: int  # Messages.
    damaged: int  # Times.
    was_relayed: bool = False
    relay: str | None = None  # The one that acknowledged the expired ones, if that is known.

    def problems(self) -> Iterator[Problem]:
        expired = _LOST_ON_THE_WAY if self.was_relayed else _EXPIRED
        causes = (
            ("evicted", self.evicted, "message", *_EVICTED),
            ("expired", self.expired, "message", *expired),
            ("damaged", self.damaged, "time", "its spool was damaged", "check its disk"),
        )
        for cause, count, unit, why, remedy in causes:
            if count and cause == "expired" and self.relay:
                yield self._lost_by(self.relay)
            elif count:
                yield Problem(
                    rule=DATA_LOST,
                    key=self.edge,
                    cause=cause,
                    what=f"edge {self.edge} lost messages: {why}",
                    remedy=remedy,
                    count=count,
                    unit=unit,
                    values={"edge": self.edge, cause: count},
                )

    def _lost_by(self, relay: str) -> Problem:
        """It has the relay's key, so that all the edges behind that make one alert."""
        return Problem(
            rule=DATA_LOST,
            key=relay,
            cause="relayed",
            what=f"messages that the relay {relay} acknowledged to its edges have not come",
            remedy=_CHECK_RELAYS,
            labels={"edge": relay},
            count=self.expired,
            examples=(self.edge,),
            values={"edge": relay, "expired": self.expired},
        )
