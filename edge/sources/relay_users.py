"""Which edges each of a relay's users may speak for. Pure."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from models.config.sources import RelaySource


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
