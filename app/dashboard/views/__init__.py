"""The answers to queries, worked out from the store."""
