"""Running a user's own tools, each in a process of its own. `pool` is what callers use."""
