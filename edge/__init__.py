"""Sources, the spool and the uplink to Kafka."""
