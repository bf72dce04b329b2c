"""`proveout compare`: the command, what its report says, and how that is laid out."""
