"""Problems that are so only if no task knows better, such as a rule that can judge no key."""

from collections.abc import Mapping

from msgspec.structs import replace

from models.problems import Claimed, Held, Report
from models.shares import Changes, PendingChanges
from models.versioned import Codec

_CLAIMED: Codec[Claimed] = Codec("claim", Claimed)


class Claims:
    """Weighs the problems that tasks claim against those that other tasks refute.

    It stands before `Health`, and holds there all the claims that nothing refutes.
    """

    def __init__(self) -> None:
        self._by_scope: dict[str, Claimed] = {}
        self._pending = PendingChanges[str, Claimed](str.encode, _CLAIMED.encode)

    def weigh(self, report: Report) -> Report:
        """A claim's cause serves only to match it with a refutation."""
        if not isinstance(report, Claimed):
            return report
        self._by_scope[report.scope] = report
        self._pending.put(report.scope, report)
        every = [self._by_scope[scope] for scope in sorted(self._by_scope)]
        refuted = {identity for each in every for identity in each.refuted}
        claims = (problem for each in every for problem in each.problems)
        return Held("claims", [replace(c, cause="") for c in claims if c.identity not in refuted])

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        self._by_scope = {each.scope: each for each in map(_CLAIMED.decode, pieces.values())}

    def changes(self) -> Changes:
        return self._pending.take()
