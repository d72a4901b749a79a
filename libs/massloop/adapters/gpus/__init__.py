"""The GPUs that training is given, whether they can be used, and what fits on them."""
