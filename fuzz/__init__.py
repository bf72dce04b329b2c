"""Fuzzers for the parsers of proveout. `make fuzz` runs them."""
