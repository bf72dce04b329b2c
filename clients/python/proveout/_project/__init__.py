"""A project's root, its settings and its .env."""
