"""Sequences of readings: a rule's `pattern`, compiled to an automaton."""

from rules.patterns.pattern import Match, Pattern, Waiting
from rules.patterns.progress import Progress

__all__ = ["Match", "Pattern", "Progress", "Waiting"]
