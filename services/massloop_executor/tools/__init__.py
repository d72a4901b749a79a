"""What agents can call. `port` is the protocol, and `registry` finds a built-in."""
