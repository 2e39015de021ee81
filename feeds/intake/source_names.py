"""Gives the sources in a shipment the names that the workers' config has for them.

An edge may be behind the workers, and use a former name, which the identities know. Or it may be
ahead of them, and then it says itself what else each source has been called.
"""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from models.identities import Identities, renamed_problem
from models.raw import Heartbeat, Shipment, SourceBeat


class SourceNames:
    """The config's sources, under whatever names."""

    def __init__(self, sources: Collection[str] = (), identities: Identities | None = None) -> None:
        self.identities = identities or Identities()
        self._sources = sources

    def of(self, shipment: Shipment) -> Mapping[str, str]:
        """By a name that it may use, today's, where that is another."""
        renamed = self.identities.renamed["source"]
        told = {}
        for name, others in shipment.other_names.items():
            known = (
                it for each in (name, *others) if (it := renamed.get(each, each)) in self._sources
            )
            if (today := next(known, name)) != name:
                told[name] = today
        return renamed | told if told else renamed


def renamed_heartbeat(heartbeat: Heartbeat, names: Mapping[str, str]) -> Heartbeat:
    if not names:
        return heartbeat
    sources: dict[str, SourceBeat] = {names.get(n, n): it for n, it in heartbeat.sources.items()}
    problems, events = (
        [renamed_problem(problem, {"source": names}) for problem in each]
        for each in (heartbeat.problems, heartbeat.events)
    )
    return replace(heartbeat, sources=sources, problems=problems, events=events)
