"""How long to wait before trying again."""

import random


def backoff(retry: int, *, first: float = 1.0, longest: float = 60.0) -> float:
    """The wait before retry number `retry`, from 0: it doubles each time, and is up to a quarter longer."""
    return min(first * 2.0**retry, longest) * (1 + random.random() / 4)
