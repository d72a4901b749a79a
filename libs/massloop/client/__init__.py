"""The Python client, which the `massloop` command is a face on.

`client` puts together the methods of starting, operating, looking, measuring, governing, auditing
and keeping. They reach a home or a server through `session`, and the other modules do their work.
"""
