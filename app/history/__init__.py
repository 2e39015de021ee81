"""Reading the past back from Kafka: to show it, to run it again and to explain it."""
