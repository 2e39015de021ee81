"""The route stage: from messages to readings."""
