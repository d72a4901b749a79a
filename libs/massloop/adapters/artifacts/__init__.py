"""The content-addressed store for everything too large for an event."""
