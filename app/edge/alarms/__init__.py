"""The sinks that have `run_on: edge`, run in an edge with the feeds and rules that they need."""
