"""The web console and the report: views of the same log."""
