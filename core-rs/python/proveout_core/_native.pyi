from collections.abc import Sequence
from os import PathLike

def canonical_json(value: object) -> bytes:
    """RFC 8785. Raises ValueError for a value that it refuses, and TypeError for a type that JSON lacks."""

def fingerprint(value: object) -> str:
    """The SHA-256 of the value's canonical JSON, in hex.

    It also takes integers of any size, NaN, infinities and lone surrogates, and tells them all apart.
    """

def fingerprints(values: Sequence[object]) -> list[str]:
    """The fingerprint of each value."""

def digest_paths(paths: Sequence[str | PathLike[str]]) -> list[str]:
    """The digest of each file or tree, or "missing".

    It covers content, names, executable bits and the targets of symlinks, and skips __pycache__, .git and
    .proveout inside a tree. Raises OSError if a read fails for a reason other than permission.
    """
