"""Why a rule fired for a key, or why it did not, from running its readings again."""
