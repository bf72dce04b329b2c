"""`proveout export`."""
