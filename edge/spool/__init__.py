"""The queue on disk between the sources and Kafka. All of it blocks; `edge.store` drives it."""
