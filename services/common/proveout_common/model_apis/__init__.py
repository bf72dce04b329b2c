"""What all that call a model know of the vendors' APIs. None of it does any I/O."""
