"""Seeded faults against the separate services. docs/testing.md gives the method."""


class Finding(Exception):
    """The services did something after which the trial cannot go on."""
