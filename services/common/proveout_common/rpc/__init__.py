"""Calls between services and clients: faults, addresses, channels and replicas."""
