"""The committed state of the fleet, read from Kafka, for the API and the commands."""
