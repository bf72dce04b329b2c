"""All that changes how the interpreter behaves."""
