"""The plain types that the rest of the runner shares."""
