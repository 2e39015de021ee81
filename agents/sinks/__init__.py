"""Sinks: where readings, window rows and alerts leave Kafka."""
