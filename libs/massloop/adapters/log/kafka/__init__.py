"""The event log on one Kafka topic."""
