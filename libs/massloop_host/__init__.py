"""Puts services together in a process: a server, or a child that works for one client."""
