"""The local stack: Kafka, an MQTT broker, an edge and a worker, on one machine."""
