"""The runner's clients of the sandbox broker and the judge."""
