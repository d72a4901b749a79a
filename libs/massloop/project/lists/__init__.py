"""Lists of examples: reading their rows, and making tasks of them."""
