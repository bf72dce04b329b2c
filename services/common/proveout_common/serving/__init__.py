"""Serving over gRPC: the server, and all that a service needs to be a process of its own."""
