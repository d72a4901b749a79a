"""Statuses and the like, built from the state."""
