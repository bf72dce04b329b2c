"""Finds the objects through which an eval and a function agent can talk, past the messages."""

import ast
from collections.abc import Iterable

from proveout._worker.fingerprint import effects
from proveout._worker.fingerprint.codebase import Codebase
from proveout._worker.fingerprint.modules import Piece
from proveout._worker.fingerprint.syntax import Function


def shared_objects(codebase: Codebase, one: Iterable[Piece], other: Iterable[Piece]) -> list[str]:
    """The module-level names that the functions of both sides use, and those of either side may change."""
    (used, changed), (used_too, changed_too) = _objects(codebase, one), _objects(codebase, other)
    shared = used & used_too & (changed | changed_too)
    return sorted({f"{name} in {piece.module.path}" for piece in shared for name in piece.names.binds})


def _objects(codebase: Codebase, pieces: Iterable[Piece]) -> tuple[set[Piece], set[Piece]]:
    used: set[Piece] = set()
    changed: set[Piece] = set()
    for piece in pieces:
        if isinstance(piece.node, Function | ast.ClassDef):
            names = piece.names
            for chain in names.uses | names.writes | names.drives:
                for value in codebase.meaning(piece.module, chain):
                    if isinstance(value.node, ast.Assign | ast.AnnAssign):
                        used.add(value)
                        if chain in names.writes or (
                            chain in names.drives and not effects.is_frozen(value.node)
                        ):
                            changed.add(value)
    return used, changed
