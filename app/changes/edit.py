"""An edit: the running deployment, the one that would follow it, and what changes between them."""

from dataclasses import dataclass, field
from typing import Any, Literal

from app.changes.deployments import read_history
from app.changes.parts import Succession
from app.project import Project
from models.history import KINDS, Deployment, Kind
from models.identities import Identities
from models.times import now_ms

Verdict = Literal["kept", "renamed", "edited", "rebuilt", "new", "removed"]


@dataclass(slots=True)
class PartChange:
    """What an edit does to one source, feed, rule or sink, or to a setting."""

    kind: Kind | Literal["setting"]
    name: str
    verdict: Verdict
    was: str | None = None  # Its running name, if that is another.
    before: Any = None  # Its Part in the running deployment, and in the next.
    after: Any = None
    suspects: list[str] = field(default_factory=list)  # Removed parts that a new one may be.
    notes: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)  # Each with the way out.

    def refuse_as_unclear(self, old: str | list[str], loss: str) -> None:
        """`loss` says what it would cost to take a renamed part for a new one."""
        olds = [old] if isinstance(old, str) else old
        self.refusals.append(
            f"it is unclear whether this is {' or '.join(olds)} under a new name, and if it is "
            f"not, {loss}; write {' or '.join(f'`was: {each}`' for each in olds)} if it is, "
            "or `was: false` if it is new"
        )


class Edit:
    """A config beside the installation's history. Making one gives the project its identities."""

    def __init__(self, project: Project, history: list[Deployment], now: int) -> None:
        self.project, self.config, self.history, self.now = project, project.config, history, now
        self.running = history[-1] if history else None
        next_ = self.succession = Succession(project, self.running, now)
        self.identities = Identities(next_.parts)
        self.changes = [change for kind in KINDS for change in self._changes_of(kind)]

    @classmethod
    async def of(cls, project: Project) -> "Edit":
        return cls(project, await read_history(project), now_ms())

    def of_kind(self, kind: Kind, *verdicts: Verdict) -> list[PartChange]:
        own = (change for change in self.changes if change.kind == kind)
        return [change for change in own if change.verdict in verdicts or not verdicts]

    @property
    def is_upgrade_with_edit(self) -> bool:
        """Whether it follows another config, of which format version 1 stored only the rules."""
        running, loaded = self.running, self.project.loaded
        return bool(running and not running.number and not loaded.goes_by(running.fingerprint))

    @property
    def refusal(self) -> str | None:
        lines = (f"{c.kind} {c.name}: {each}" for c in self.changes for each in c.refusals)
        return "\n".join(lines) or None

    def _changes_of(self, kind: Kind) -> list[PartChange]:
        matcher, changes = self.succession.matchers[kind], []
        suspects = matcher.suspects()
        for name, after in self.succession.parts.of(kind).items():
            origin, before = matcher.origins.get(name), self.succession.before(kind, name)
            verdict: Verdict = "kept" if origin == name else "renamed"
            if before is None:
                verdict = "new"
            elif kind == "rule" and after.edited != before.edited:
                verdict = "rebuilt"
            elif origin == name and (
                before.settings != after.settings
                or (kind == "feed" and before.models != after.models)
            ):
                verdict = "edited"
            change = PartChange(
                kind, name, verdict, None if origin == name else origin, before, after
            )
            change.suspects = suspects.get(name, [])
            change.refusals += filter(None, [matcher.refusals.get(name)])
            changes.append(change)
        return changes + [
            PartChange(kind, n, "removed", before=it) for n, it in matcher.gone.items()
        ]
