"""Copying a log, with its stores and checkpoints, to a backup and back."""
