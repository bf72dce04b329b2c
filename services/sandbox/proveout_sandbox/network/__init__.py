"""The ways out that the broker gives a sandbox: its proxy, and named ports of the host."""
