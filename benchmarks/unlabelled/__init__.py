"""What self-supervision adds on two public tasks, with no label shown to the loop."""
