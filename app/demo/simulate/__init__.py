"""Simulated devices for the examples in config/, speaking their real wire formats."""
