"""How an id or a prefix selects experiments and evals."""

from collections.abc import Sequence


def selects(prefixes: Sequence[str], name: str) -> bool:
    """Whether one of them is the id, or a prefix of it that ends at a "/". With none, all is selected."""
    return not prefixes or any(
        name == prefix or name.startswith(prefix if prefix.endswith("/") else prefix + "/")
        for prefix in prefixes
    )
