"""What all that call a model know of the vendors' APIs."""
