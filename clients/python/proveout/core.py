"""Functions of the Rust core that are useful on their own."""

import proveout_core

__all__ = ["canonical_json"]


def canonical_json(value: object) -> bytes:
    """The value as canonical JSON (RFC 8785): equal values give equal bytes, in any language.

    It takes None, bool, int, float, str, lists, tuples, mappings with string keys, and their subclasses.
    Any other type raises TypeError. ValueError is raised for NaN, an infinity, an integer beyond
    ±(2**53 - 1), a lone surrogate, a value that contains itself, and nesting deeper than 1,000 levels.
    """
    return proveout_core.canonical_json(value)
