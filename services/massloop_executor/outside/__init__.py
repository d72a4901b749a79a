"""An outside agent: a program in the sandbox, whose model calls pass through a recording proxy."""
