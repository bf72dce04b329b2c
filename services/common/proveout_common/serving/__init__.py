"""Running one service as a process of its own, for clients on other hosts."""
