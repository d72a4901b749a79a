"""Comparing a reply with an answer. `port` is the protocol, and `registry` finds a built-in."""
