"""The `replicate` command: a module per command, and all that is printed."""
