"""`proveout check`."""
