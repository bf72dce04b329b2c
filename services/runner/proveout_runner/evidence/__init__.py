"""What an attempt records, and what is done to it before it is stored."""
