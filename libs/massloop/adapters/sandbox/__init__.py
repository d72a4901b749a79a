"""Where commands run. `port` is the protocol, `host` the built-in, and `open` chooses."""
