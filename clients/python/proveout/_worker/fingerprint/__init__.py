"""Works out which of a project's code and data can change a verdict, and digests it."""
