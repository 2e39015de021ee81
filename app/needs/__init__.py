"""What an installation needs of a Kafka cluster, for an administrator to make and grant."""
