"""The keys that the workers remember, to tell a device from a slip of the keyboard."""

from agents.rules.tables import owner_of_state
from app.dashboard.store.follower import ViewStore
from app.dashboard.store.tables import DeviceTable, key_states
from models.topics import device_key


class KnownKeys:
    """Lists the keys that have a last reading, or state in some rule."""

    def __init__(self, store: ViewStore) -> None:
        self._identities = store.identities
        self._last, self._states = store.follow(DeviceTable), store.follow(key_states)

    async def of(self, feed: str | None) -> set[str]:
        """Its devices, and the keys that only rules hold: those of `by` and `expect`."""
        self._states.ask()
        prefix = device_key(self._identities.id_of("feed", feed), "") if feed else b""
        devices = {it: it.partition(b"/")[2].decode() for it in (await self._last.read()).items()}
        in_rules = set(map(owner_of_state, (await self._states.read()).items()))
        in_feed = {key for stored, key in devices.items() if stored.startswith(prefix)}
        return in_feed | (in_rules - set(devices.values()))
