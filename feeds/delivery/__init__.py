"""Offering messages to the feeds, and accounting for each as taken or as a dead letter."""
