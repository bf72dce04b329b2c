"""What a run looks like from outside: the terminal, JSON lines and JUnit."""
