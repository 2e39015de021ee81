"""Enrichment: what a feed's `enrich` steps compile to, and the reference data that they search."""
