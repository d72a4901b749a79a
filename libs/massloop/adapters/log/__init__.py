"""The event log port, on Kafka and on SQLite."""
