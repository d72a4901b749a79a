"""The small process that stands over each command, and outlives the executor to clean up.

It starts once for every command, so it loads this package alone, as `supervisor`: imports here are
relative, and name nothing else of massloop.
"""
