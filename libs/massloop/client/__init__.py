"""The parts of `massloop.Client`, which the `massloop` command is a face on.

There is a class of methods for each kind of user. They reach a home or a server through `session`.
"""
