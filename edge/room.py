"""How a spool's room is shared out. The longer a sender can wait, the sooner it must."""

from enum import Enum


class FillLimit(Enum):
    """The part of the spool that may be in use once an entry of each kind is stored."""

    BULK = 0.5  # Files, tables and URLs, which keep their data until we come for it.
    RELAYED = 0.8  # Other edges, which have spools of their own.
    LIVE = 0.85  # Senders that try again until they are acknowledged.
    UNHURRIED = 0.9  # Past this, reading pauses for a moment if the uplink is making room.
    URGENT = 0.95  # Senders that are never acknowledged, and so cannot wait.
    HEARTBEAT = 1.0
