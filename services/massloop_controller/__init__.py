"""The controller follows the log, hands out what is due, and serves the operator's API."""
