"""What to do next, given the state. Read `cycle.py` first."""
