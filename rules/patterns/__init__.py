"""Sequences of readings: a rule's `pattern`, compiled to an automaton."""

from rules.patterns.matches import Match, Waiting
from rules.patterns.pattern import Pattern
from rules.patterns.progress import Progress

__all__ = ["Match", "Pattern", "Progress", "Waiting"]
