"""`proveout show`. It only renders: the runner works out transcripts, source marks, timelines and patches."""
