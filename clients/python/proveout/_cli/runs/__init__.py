"""`proveout runs`."""
