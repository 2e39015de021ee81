"""Moves an installation to more partitions. `command.py` has the order of the steps."""
