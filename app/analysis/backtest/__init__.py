"""The current rules and proposed ones over the same history, and how their alerts differ."""
