"""Versions of an edge's config, and which of them it runs, tries or has refused. Pure.

    edit ─▶ check ─▶ trial ─▶ probation ─▶ good
              │        │          │
              └────────┴──────────┴─▶ refused, and tried again later

A trial is never stored. What is stored meanwhile is its refusal, so a crash or a power cut needs
nothing to be undone: the next start finds the last good version, and the reason.
"""

import hashlib
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from models.config import Config
from models.config.document import file_fingerprint
from models.versioned import Codec

_MOST_CRASHES = 3  # In a row. Fewer may be a flickering supply.
_COUNTED_CHECKS = 3
_CUT_SHORT = "the edge crashed or lost its power"


class ConfigVersion(Struct, frozen=True):
    """A config's text, with the files that it names and the edge uses."""

    content: bytes
    files: dict[str, str] = {}  # Each one's SHA-256, or nothing if it is missing.
    problem: str | None = None  # What fetching it has shown to be wrong.

    @property
    def fingerprint(self) -> str:
        """The text's, and then that of the files if there are any."""
        own, digests = file_fingerprint(self.content), "".join(sorted(self.files.values()))
        return f"{own}+{hashlib.sha256(digests.encode()).hexdigest()[:4]}" if digests else own


class EdgeIdentity(Struct, frozen=True):
    """The settings that an edge's spool and sessions go by, which no edit may change."""

    name: str
    edge: str
    spool: str

    @classmethod
    def of(cls, config: Config) -> "EdgeIdentity":
        return cls(config.name, config.edge.name, str(Path(config.edge.spool.path).resolve()))


class RefusedEdit(Struct, frozen=True):
    """An edit that the edge is not running, and why."""

    fingerprint: str
    why: str


class TrialTerms(Struct, frozen=True):
    """How a version is tried, as settled by the run before it."""

    deliver_within_s: float | None = None  # None if its uplink is not judged.
    holds_alarms: bool = False


class RolloutState(Struct):
    """All that an edge remembers of its config's versions."""

    good: ConfigVersion | None = None
    previous: ConfigVersion | None = None  # While `good` is on probation.
    trial: ConfigVersion | None = None
    refusal: RefusedEdit | None = None
    attempts: dict[str, int] = {}  # How often the last edit to be refused was, by its fingerprint.
    crashes: int = 0  # Starts of `good` since one ended well, or lasted.
    identity: EdgeIdentity | None = None  # Once the edge has run.
    terms: TrialTerms = TrialTerms()  # Of `trial`.

    @property
    def is_stranded(self) -> bool:
        """Whether it has no version that runs, and so must look for one before it starts."""
        is_failing = self.crashes >= _MOST_CRASHES and not self.previous
        return not self.trial and (not self.good or is_failing)

    def start(self) -> ConfigVersion:
        """The version to run now."""
        if self.trial:
            return self.trial
        if self.previous and self.crashes >= _MOST_CRASHES:
            self.go_back(f"{_CUT_SHORT} {self.crashes} times soon after it was taken up")
        self.crashes += 1  # Until we know better.
        assert self.good
        return self.good

    def for_the_disk(self) -> "RolloutState":
        stored = replace(self)
        if self.trial:
            stored.go_back(f"{_CUT_SHORT} while it was being tried")
        return stored

    def refuse(self, version: ConfigVersion, why: str, *, was_run: bool = True) -> None:
        """A check disturbs nothing, so its attempts are counted only so far."""
        fingerprint = version.fingerprint
        self.refusal, attempts = RefusedEdit(fingerprint, why), self.attempts.get(fingerprint, 0)
        self.attempts = {fingerprint: attempts + (was_run or attempts < _COUNTED_CHECKS)}

    def begin_trial(self, version: ConfigVersion, terms: TrialTerms) -> None:
        self.trial, self.terms, self.crashes = version, terms, 0

    def adopt(self, version: ConfigVersion) -> None:
        self.good, self.refusal = version, None

    def pass_trial(self) -> None:
        assert self.trial
        self.previous, self.crashes = self.good, 1
        self.adopt(self.trial)
        self.trial = None

    def pass_probation(self) -> None:
        self.previous, self.crashes = None, 0

    def stop(self) -> None:
        """It was asked to, which says nothing against any version."""
        self.trial, self.crashes = None, 0

    def go_back(self, why: str) -> bool:
        """Refuse the version that is running. Returns whether there is another to run."""
        if self.trial:
            self.refuse(self.trial, why)
            self.trial = None
        elif self.good and self.previous:
            self.refuse(self.good, why)
            self.good, self.previous, self.crashes = self.previous, None, 0
        else:
            self.crashes = max(self.crashes, _MOST_CRASHES)
            return False
        return True


ROLLOUT_STATE: Codec[RolloutState] = Codec("rollout state", RolloutState)
