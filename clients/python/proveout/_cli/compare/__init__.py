"""`proveout compare`."""
