"""Finds the edge of an interval that a test defines."""

from collections.abc import Callable

_STEPS = 40


def last_where(holds: Callable[[float], bool], within: float, beyond: float) -> float:
    """Where something that holds at `within`, and not at `beyond`, stops holding. Never past that."""
    for _ in range(_STEPS):
        middle = (within + beyond) / 2
        within, beyond = (middle, beyond) if holds(middle) else (within, middle)
    return within
