"""How a key stands against its baseline at one moment, for telling people."""

from typing import NamedTuple, Self

from rules.unusual.baseline import LEARNING_MS, Baseline
from rules.unusual.episodes import Episode
from rules.unusual.findings import Finding
from rules.unusual.signals import Signal


class Standing(NamedTuple):
    """A copy of what a baseline shows, which later readings do not change."""

    to_learn_ms: int  # Of readings, before anything is judged.
    findings: dict[Signal, Finding]  # Of the signals that are judged.
    episode: tuple[int, Finding] | None  # When it began, and with what.
    accepted: int  # The day on which a lasting change was last taken as normal.

    @classmethod
    def of(cls, baseline: Baseline) -> Self:
        recent = baseline.recent
        episode: Episode | None = recent.episode
        return cls(
            max(LEARNING_MS - recent.learned_ms, 0),
            {signal: found for signal in Signal if (found := baseline.finding(signal))},
            (episode.since, episode.finding) if episode else None,
            recent.accepted,
        )
