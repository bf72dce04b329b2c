"""How an id or a prefix selects experiments and evals."""

from collections.abc import Sequence


def selects(prefixes: Sequence[str], name: str) -> bool:
    """Whether one of the prefixes is the id, or starts it and ends at a "/". No prefixes select all."""
    return not prefixes or any(
        name == prefix or name.startswith(prefix if prefix.endswith("/") else prefix + "/")
        for prefix in prefixes
    )
