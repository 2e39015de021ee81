"""The fleet job: its input, its oracle, its peers and the ways of measuring it."""
