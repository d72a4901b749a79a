"""Workflow search: one file for each strategy, and what they share."""
