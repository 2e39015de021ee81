"""The edge: put together from a config, and kept running through the edits of that config."""
