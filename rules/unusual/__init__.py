"""Learned baselines, for `unusual` rules. Pure: start at `baseline.py`."""
