"""What a feed does to a block of typed rows: times, `hold`, `enrich`, `set`, `key` and the rest."""
