"""`proveout view`: results in a browser."""
