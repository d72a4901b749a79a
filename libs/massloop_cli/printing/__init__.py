"""What the commands print for people. With --json they print the client's documents instead."""
