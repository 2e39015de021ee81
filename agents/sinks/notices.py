"""A `notify` sink's stored notices, one for each message that it may yet send. Pure."""

from msgspec import Struct

from agents.sinks.interface import Event
from models.outputs import Alert
from models.shares import Changes, PendingChanges
from models.versioned import Codec

ESCALATIONS_TABLE = "escalations"
NOTICE_PREFIX = b"notice/"


class Notice(Struct):
    """The stored state of one event's notification: when it is due, and how it was sent."""

    event: Event
    due: int | None  # None once it has been sent and will not repeat.
    # It fell due while it could be sent, so a slow service or a digest only delays it.
    owed: bool
    is_open: bool = False  # A firing alert that has not resolved.
    sent: bool = False
    sent_alone: bool = False  # In a message of its own, and not a digest.
    sent_in_digest: bool = False
    told: list[str] = []  # The sealed addresses that have heard of its incident.
    waits_until: int | None = None  # For a cause that would inhibit it.
    held_by: str | None = None  # That cause's id.
    # Its resolution, and whether `where` wants that, if it came during the wait.
    ending: tuple[Event, bool] | None = None

    @property
    def alert(self) -> Alert | None:
        return self.event.output if isinstance(self.event.output, Alert) else None


NOTICE: Codec[Notice] = Codec("notification", Notice)


class Notices(dict[str, Notice]):
    """One task's notices, by slot. What `keep` and `drop` do is stored with its next commit."""

    def __init__(self) -> None:
        self.firings: dict[str, Notice] = {}  # By incident, that of its highest severity.
        self._pending = PendingChanges[str, Notice](
            lambda slot: NOTICE_PREFIX + slot.encode(), NOTICE.encode
        )

    def changes(self) -> Changes:
        return self._pending.take()

    def add(self, notice: Notice) -> None:
        is_new = slot_of(notice.event) not in self
        self[slot_of(notice.event)] = notice
        if (alert := notice.alert) and alert.state == "firing" and (is_new or notice.is_open):
            self.firings[alert.id] = notice

    def keep(self, notice: Notice) -> None:
        self.add(notice)
        self._pending.put(slot_of(notice.event), notice)

    def drop(self, notice: Notice) -> None:
        self.pop(slot_of(notice.event), None)
        self._pending.delete(slot_of(notice.event))
        if (alert := notice.alert) and self.firings.get(alert.id) is notice:
            del self.firings[alert.id]


def slot_of(event: Event) -> str:
    return event.id + event.copy
