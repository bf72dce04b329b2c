"""The attempt: its phases, its turns and its sandbox."""
