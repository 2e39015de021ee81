"""The records of NAME.journal: what was done about alerts, by whom, when and why.

Each has a key of its own, so none takes the place of another. The key begins with its incident's
id, or with `mutes` for what covers many.
"""

from msgspec import Struct

from models.actions import Ack, Action
from models.outputs import stable_id
from models.versioned import Codec

MUTES = "mutes"


class Notified(Struct, tag="notified", kw_only=True, omit_defaults=True):
    """A `notify` sink has sent a message about an alert, or has given up on it."""

    alert: str
    time: int
    sink: str
    about: str  # firing, rise, reminder, resolved or matched.
    severity: str
    to: str | None = None  # The key of the lookup's row. An address is never stored here.
    in_digest: bool = False
    refused: str | None = None  # Why it became a dead letter.


class Inhibited(Struct, tag="inhibited", kw_only=True):
    """A `notify` sink has held an alert back, because of another."""

    alert: str
    time: int
    sink: str
    cause: str
    rule: str
    key: str


class Acted(Struct, tag="acted"):
    """The record of an acknowledgement or a mute."""

    action: Action


class Withdrawn(Struct, tag="withdrawn", kw_only=True):
    """The record that ends an acknowledgement or a mute."""

    action: Action
    time: int
    by: str
    why: str


class Over(Struct, tag="over"):
    """An incident was found to be no longer open. Its entries are kept for a retention more."""

    alert: str
    time: int


Entry = Notified | Inhibited | Acted | Withdrawn | Over
ENTRY: Codec[Entry] = Codec("journal entry", Entry)


def journal_record(entry: Entry) -> tuple[bytes, bytes]:
    """Its key and value. The same entry always has the same key."""
    about = entry.action if isinstance(entry, Acted | Withdrawn) else entry
    subject = about.alert if isinstance(about, Ack | Notified | Inhibited | Over) else MUTES
    return f"{subject}/{stable_id(entry)}".encode(), ENTRY.encode(entry)


def subject_of(key: bytes) -> str:
    return key.decode(errors="replace").rpartition("/")[0]
