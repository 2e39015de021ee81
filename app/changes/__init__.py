"""Edits of a running installation: what each would do, and whether it is refused."""
