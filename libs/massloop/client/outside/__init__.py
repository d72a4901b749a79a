"""Measurement from outside the loop: `compare` and `measure`."""
