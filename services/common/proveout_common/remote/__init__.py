"""Reaching a service in another process: its addresses, its credentials and its replicas."""
