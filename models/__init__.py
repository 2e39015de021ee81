"""What every other package shares: the config, records, outputs and expressions."""
