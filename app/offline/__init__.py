"""Work that needs no servers: checking a config, and running its rules on files and tests."""
