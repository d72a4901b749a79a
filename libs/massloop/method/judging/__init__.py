"""Contests between episodes, and tests of the judge."""
