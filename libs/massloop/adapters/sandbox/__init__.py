"""The sandbox port: where commands that a model wrote are run."""
