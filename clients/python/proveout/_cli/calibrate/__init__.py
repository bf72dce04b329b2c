"""`proveout calibrate`."""
