"""Transformers in this process. Only `engine` and `order` can be imported without PyTorch."""
