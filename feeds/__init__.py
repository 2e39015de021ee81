"""Bytes to typed, enriched readings. Pure."""
