"""Protocols and their back ends: the log, artifacts, models, the sandbox and gRPC."""
