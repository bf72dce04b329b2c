"""The keys of an attempt's reads: what it depends on beyond its fingerprint, each with a digest.

A file's key is its path. Any other key is `(KIND NAME)`, and may go on with where the worker finds it.
"""

from typing import Literal

Kind = Literal["file", "module", "package", "variable", "program"]


def read_key(kind: Kind, name: str, place: str = "") -> str:
    return f"({kind} {name}) {place}" if place else f"({kind} {name})"


def split_key(key: str) -> tuple[str, str, str]:
    """The kind, the name and the place. A file's kind is "file", and its name is its path."""
    if not key.startswith("("):
        return "file", key.removeprefix("./"), ""
    what, _, place = f"{key} ".partition(") ")
    kind, _, name = what[1:].partition(" ")
    return kind, name, place[:-1]


def read_name(key: str) -> str:
    """As the plan shows it: `file PATH`, `module NAME`, `package NAME`, `variable NAME` or `program NAME`."""
    kind, name, _ = split_key(key)
    return f"{kind} {name}"
