"""What the providers share whose sandboxes are virtual machines behind a paid API."""
