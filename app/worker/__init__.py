"""The worker: a Faust app put together from a config."""
