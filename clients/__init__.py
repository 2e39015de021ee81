"""Connections that both the edge and the worker make: Kafka, MQTT, SQL and lookups."""
