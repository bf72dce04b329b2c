"""Keeps runs, attempts, evidence and leases."""
