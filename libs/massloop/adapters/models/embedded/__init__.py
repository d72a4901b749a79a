"""Transformers in this process. Only `engine` and `request` can be imported without PyTorch."""
