"""Sequences of readings: a rule's `pattern`, compiled to an automaton."""

from rules.patterns.matches import Match, Waiting
from rules.patterns.pattern import Pattern
from rules.patterns.progress import PartialMatches

__all__ = ["Match", "PartialMatches", "Pattern", "Waiting"]
