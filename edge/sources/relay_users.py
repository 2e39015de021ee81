"""Who may send to a relay, and which edges each may speak for. Pure."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache, partial

from edge.parcels import Parcel
from edge.relay_protocol import TurnedAway
from edge.sources.logins import Login
from models.config import Config
from models.config.sources import RelaySource

_REMEMBERED_ANSWERS = 50_000


class Users:
    """Checks the logins and the names of one `relay` source's senders. Raises TurnedAway."""

    def __init__(self, name: str, source: RelaySource, config: Config) -> None:
        self._name, self._auth = name, source.auth
        relays = [it for it in config.sources.values() if isinstance(it, RelaySource)]
        self._may_speak_for = lru_cache(_REMEMBERED_ANSWERS)(
            partial(may_speak_for, source=source, relays=relays)
        )

    def admit(self, authorization: str, sender: str) -> str | None:
        """Returns the user, if it is one that may speak only for some edges."""
        if not (auth := self._auth):
            return None
        login = Login.read(authorization)
        if login.user is None and login.has(auth.users.get(sender)):
            return sender
        if not login.is_known_to(auth):
            raise TurnedAway(
                401,
                "the token or password is wrong or missing, or is another edge's; "
                "make edge.uplink agree with the relay's `auth`",
            )
        if login.user in (None, auth.username):
            return None
        if login.user != sender:
            claim = f"the user {login.user!r} may not speak as the edge {sender!r}"
            raise TurnedAway(403, f"{claim}; give that edge its own login, or mend its edge.id")
        return sender

    def check_names(self, parcels: Sequence[Parcel], sender: str, user: str | None) -> None:
        # With no relay before it, a parcel may be of a name that its sender once had.
        if any(parcel.via and parcel.via[-1].relay != sender for parcel in parcels):
            raise TurnedAway(403, f"the edge {sender!r} sends what another relay has forwarded")
        edges = {parcel.edge for parcel in parcels}
        if user and (others := sorted(it for it in edges if not self._may_speak_for(user, it))):
            raise TurnedAway(
                403,
                f"the user {user!r} may not speak as the edge {others[0]!r}; if it relays for "
                f"that, or once had that name, add it to sources.{self._name}.speaks_for",
                others,
            )


def may_speak_for(user: str, edge: str, source: RelaySource, relays: Iterable[RelaySource]) -> bool:
    """A user speaks for itself, for its `speaks_for`, and for those that its own relay admits.

    `relays` are all that the config has, for one file may serve the whole fleet.
    """
    users = source.auth.users if source.auth else {}
    others = [it for it in relays if it is not source]
    behind, speakers = {user}, [(user, source)]
    while speakers:
        speaker, admitted_by = speakers.pop()
        patterns = admitted_by.speaks_for.get(speaker, ())
        if speaker == edge or any(fnmatchcase(edge, pattern) for pattern in patterns):
            return True
        for own in (it for it in others if speaker in (it.edges or ())):
            if (not own.auth or own.auth.token or own.auth.password) and edge not in users:
                return True  # It admits any name.
            more = own.auth.users.keys() - behind if own.auth else set()
            behind |= more
            speakers += [(name, own) for name in more]
    return False
