"""The `massloop` command: it calls the client, and prints what that returns."""
