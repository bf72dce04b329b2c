"""What a sandbox may reach, and the ways out that the broker gives it."""
