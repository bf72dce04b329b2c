"""The process that holds the user's code, and runs it when the runner says so."""
