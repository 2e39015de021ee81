"""What Kafka holds, read back: `tail`, `replay`, `dead`, `export` and `query`."""
