"""Calling what a run made: from Python, on a file of rows, and over HTTP."""
