"""Counts the times that an edge has left a relay, which may still hold its shipments."""

from collections.abc import Sequence

from msgspec import Struct, msgpack
from msgspec.structs import replace

from edge.store import Deposit, Store

_CURSORS, _KEY = "/uplink", "relay"  # No source has such a name.


class _Relay(Struct, array_like=True):
    """The relay that the spool last shipped to, if any."""

    address: str | None = None
    moves: int = 0
    name: str | None = None


class Moves:
    """The count, which the spool keeps. By it the workers tell what is late from what is lost."""

    def __init__(self, store: Store, address: str | None) -> None:
        self._store = store
        stored = store.spool.cursors.get(_CURSORS, {}).get(_KEY)
        self._relay = before = msgpack.decode(stored, type=_Relay) if stored else _Relay()
        if address != before.address:
            self._keep(_Relay(address, before.moves + (before.address is not None)))

    @property
    def count(self) -> int:
        return self._relay.moves

    def answered_by(self, relays: Sequence[str]) -> None:
        """Another relay may answer at the same address, as when a balancer fails over."""
        before = self._relay
        if relays and relays[0] != before.name:
            self._keep(replace(before, name=relays[0], moves=before.moves + bool(before.name)))

    def _keep(self, relay: _Relay) -> None:
        self._relay = relay
        self._store.put(Deposit(_CURSORS, (), 0, cursors={_KEY: msgpack.encode(relay)}))
