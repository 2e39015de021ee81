"""The `files` sink. Its formats also serve whatever else writes records to files."""
