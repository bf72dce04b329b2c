"""The named digests that make up the fingerprint of an eval function or an experiment."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from proveout._worker.fingerprint.modules import Module, Piece, Role
from proveout._worker.fingerprint.reach import Reach


@dataclass(eq=False)
class Footprint:
    """What an eval function or an experiment depends on, as far as its code shows."""

    home: Module
    parts: dict[str, str] = field(default_factory=dict)
    # The code that it can run or be affected by.
    pieces: set[Piece] = field(default_factory=set)
    # The code that is in the parts.
    counted: set[Piece] = field(default_factory=set)
    # The names of the modules whose functions and classes are in its rows.
    in_rows: set[str] = field(default_factory=set)
    # The modules whose code is in the parts.
    modules: set[Module] = field(default_factory=set)

    @property
    def uses_judge(self) -> bool:
        return any(piece.names.mentions_judge for piece in self.pieces)


class Footprints:
    """Makes the footprints of one file's declarations."""

    def __init__(
        self,
        reach: Reach,
        path: str,
        lines: Iterable[int],
        read_on_import: Callable[[Piece], Mapping[str, str]],
    ) -> None:
        """`lines` are those of the statements that made the file's evals."""
        self._reach = reach
        self._home = reach.codebase.module(path)
        self._read_on_import = read_on_import
        declared = {piece for piece in self._home.statements if piece.declares}
        declared.update(*map(self._home.statements_on, lines), self._home.binders.get("experiment", ()))
        self._unused = reach.unused_with_effects(self._home, declared)

    def of_eval(self, line: int, in_rows: Iterable[Piece]) -> Footprint:
        roots = self._home.statements_on(line) or self._home.statements
        footprint = Footprint(self._home)
        self._add(footprint, "eval code", [*roots, *in_rows], self._arguments(roots, Role.ASIDE))
        return footprint

    def of_experiment(self, *, function_agent: bool, sandbox_hook: bool) -> Footprint:
        statements = list(self._reach.codebase.meaning(self._home, ("experiment",))) or self._home.statements
        hooks = self._arguments(statements, Role.HOOK, *([Role.SANDBOX] if sandbox_hook else []))
        asides = self._arguments(statements, Role.ASIDE, *([] if sandbox_hook else [Role.SANDBOX]))
        forwarded = [(s, a) for s in statements for a in s.arguments if a.role is Role.FORWARDED]
        kept = [argument for statement, argument in forwarded if self._reach.is_code(statement, argument)]
        asides += (argument for _, argument in forwarded if argument not in kept)
        footprint = Footprint(self._home)
        # A built-in agent counts by its options. But a call that may hide hooks counts as code.
        is_plain = all(piece.is_split for piece in statements)
        agent = statements + kept if function_agent or not is_plain else []
        counted = self._add(footprint, "agent code", agent, asides + ([] if agent else statements))
        if hooks:
            self._add(footprint, "hooks", hooks, asides, counted)
        return footprint

    def _arguments(self, statements: Iterable[Piece], *roles: Role) -> list[Piece]:
        return [piece for statement in statements for piece in statement.arguments if piece.role in roles]

    def _add(
        self,
        footprint: Footprint,
        name: str,
        roots: list[Piece],
        asides: list[Piece],
        counted: Iterable[Piece] = (),
    ) -> set[Piece]:
        """Adds the parts for some code, and returns all of it that counts."""
        reach, home = self._reach, self._home
        roots = [*roots, *self._unused]
        idle = reach.used(asides)
        code = reach.affecting(home, roots, lambda module: self._rest_of(module, idle))
        by_module: dict[Module, set[Piece]] = defaultdict(set)
        for piece in code.difference(counted):
            by_module[piece.module].add(piece)
        for module, pieces in by_module.items():
            label = name if module is home else f"module {module_name(module.path)}"
            _set(footprint.parts, label, module.digest(pieces))
        pieces = reach.affecting(home, roots)
        # Other modules may or may not be imported yet, so what they read counts as read by the attempt.
        eager = reach.eager(home)
        for piece in sorted(pieces - footprint.pieces, key=lambda piece: (piece.module.path, piece.span)):
            if piece.module in eager:
                for label, digest in self._read_on_import(piece).items():
                    footprint.parts.setdefault(f"file {label}", digest)
        footprint.pieces |= pieces
        footprint.counted |= code
        footprint.modules |= {home, *by_module}
        return code

    def _rest_of(self, module: Module, idle: set[Piece]) -> list[Piece]:
        """An imported module counts whole, but for its own declarations and what only serves asides."""
        declared = [p for s in module.statements for p in ([s] if s.declares else []) + s.arguments]
        spared = idle | self._reach.used(declared)
        return [piece for piece in module.statements if piece not in spared]


def module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _set(parts: dict[str, str], label: str, digest: str) -> None:
    parts[label] = hashlib.sha256((parts[label] + digest).encode()).hexdigest() if label in parts else digest
