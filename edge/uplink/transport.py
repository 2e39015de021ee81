"""What the uplink needs of a way to Kafka."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from edge.parcels import Parcel
from models.faults import UserError


class Busy(UserError):
    """The other side has no room now, and may soon have."""


class UplinkRefused(UserError):
    """The other side will not take it until somebody mends something."""

    def __init__(self, reason: str, edges: Sequence[str] = ()) -> None:
        super().__init__(reason)
        self.edges = edges  # If it would take the parcels of all but these.


class Transport(Protocol):
    """Carries batches of parcels. Once anything has raised, it is connected anew."""

    kind: str  # These two are for messages: "Kafka", and "Kafka at HOST".
    name: str
    relay_address: str | None
    relays: list[str]  # Those on the way to Kafka, as last heard. It is changed in place.
    outages: tuple[type[Exception], ...]
    window: int  # How many batches may await their acknowledgements.
    most_bytes: int  # Of a batch that holds more than one row or parcel.

    def connect(self, patience_s: float) -> AbstractAsyncContextManager[object]: ...

    async def send(self, parcels: list[Parcel]) -> None:
        """Start a batch on its way. It is stored after those before it, or not at all."""

    async def acknowledged(self) -> None:
        """Return once the oldest batch in flight is synced on the other side."""
