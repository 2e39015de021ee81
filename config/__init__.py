"""Runnable examples, one for each use case."""
