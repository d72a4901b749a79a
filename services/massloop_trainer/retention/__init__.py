"""Keeps what the base model could do: rehearsal in training, and a probe after it."""
