"""Readings to window rows and alerts. Pure: no I/O and no wall clock."""
