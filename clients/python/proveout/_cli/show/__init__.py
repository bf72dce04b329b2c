"""`proveout show`: stored results and their evidence."""
