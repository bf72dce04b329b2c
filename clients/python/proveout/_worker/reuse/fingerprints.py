"""The named digests that make up the fingerprint of an eval function or an experiment, and of each case."""

import dataclasses
import enum
import functools
import hashlib
import os
import re
import sys
import types
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import proveout_core
from proveout._worker.reuse.modules import Module, Piece, Role
from proveout._worker.reuse.reach import Codebase, Reach

# Modules whose values are whole in their text.
_PRINTABLE = frozenset({"datetime", "decimal", "uuid"})
_SCALARS = frozenset({str, int, bool, type(None)})
_CODE = (types.FunctionType, types.BuiltinFunctionType, types.ModuleType, type)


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
        """What counts of an imported module: all, but for its declarations and what only serves asides."""
        declared = [p for s in module.statements for p in ([s] if s.declares else []) + s.arguments]
        spared = idle | self._reach.used(declared)
        return [piece for piece in module.statements if piece not in spared]


def module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _set(parts: dict[str, str], label: str, digest: str) -> None:
    parts[label] = hashlib.sha256((parts[label] + digest).encode()).hexdigest() if label in parts else digest


class RowDigests:
    """Digests one function's rows, and notices code in them, which only its source can stand for."""

    def __init__(self, root: str) -> None:
        self._root = root
        # The functions in the rows by file and line, and their classes.
        self._functions: set[tuple[str, int]] = set()
        self._classes: set[type] = set()
        self._modules: set[str] = set()

    def of(self, rows: Sequence[Mapping[str, Any]]) -> list[str]:
        return proveout_core.fingerprints(map(self._row, rows))

    def code(self, codebase: Codebase) -> set[Piece]:
        """The project's code that defines the functions and classes in the rows that were digested."""
        found: set[Piece] = set()
        for file, line in self._functions:
            if path := codebase.files.relative(file):
                found.update(codebase.module(path).pieces_on(line))
        for kind in self._classes:
            file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
            if path := codebase.files.relative(file):
                found.update(codebase.module(path).binders.get(kind.__qualname__.partition(".")[0], ()))
        return found

    def modules(self) -> set[str]:
        """The names of the modules that the functions and classes in those rows come from."""
        return self._modules | {kind.__module__ for kind in self._classes}

    def _row(self, row: Mapping[str, Any]) -> object:
        try:
            # The order of a row's columns does not count. That of a mapping in it may reach a prompt.
            if all(type(name) is str for name in row):
                return {name: self._plain(value) for name, value in row.items()}
            return self._plain(row)
        except RecursionError:
            return self._opaque(row)

    def _plain(self, value: Any) -> object:
        """A value as JSON, in which a list's first item names its kind, so that no two kinds meet."""
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind is float:
            return ["float", repr(value)]
        if kind is list or kind is tuple:
            return [kind.__name__, *map(self._plain, value)]
        if isinstance(value, Mapping):
            return ["mapping", *(self._plain(part) for pair in value.items() for part in pair)]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(proveout_core.fingerprints([self._plain(item) for item in value]))]
        if isinstance(value, bytes | bytearray):
            return ["bytes", hashlib.sha256(value).hexdigest()]
        if isinstance(value, PurePath):
            return [
                "path",
                os.path.relpath(value, self._root) if value.is_relative_to(self._root) else str(value),
            ]
        if kind.__module__ in _PRINTABLE or kind in (complex, range):
            return [kind.__name__, str(value)]
        if isinstance(value, re.Pattern):
            return ["pattern", self._plain(value.pattern), value.flags]
        return self._object(value)

    def _object(self, value: Any) -> object:
        if isinstance(value, _CODE):
            if isinstance(value, type):
                self._classes.add(value)
            elif isinstance(value, types.FunctionType):
                self._functions.add((value.__code__.co_filename, value.__code__.co_firstlineno))
            module = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
            self._modules.add(str(module))
            cells = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
            name = getattr(value, "__qualname__", value.__name__)
            return ["code", name, self._plain(cells), self._plain(getattr(value, "__defaults__", None))]
        self._classes.add(type(value))
        if isinstance(value, enum.Enum):
            state: object = (value.name, value.value)
        elif isinstance(value, functools.partial):
            state = (value.func, value.args, value.keywords)
        elif dataclasses.is_dataclass(value):
            state = [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
        else:
            try:
                # What pickle would keep, without pickle's bytes, which depend on what is shared in memory.
                reduced = value.__reduce_ex__(2)
            except Exception:
                return self._opaque(value)
            made_from = [part for part in reduced[1] if not isinstance(part, type)]
            state = [made_from, *reduced[2:3], *(list(items or ()) for items in reduced[3:5])]
        return ["object", type(value).__qualname__, self._plain(state)]

    def _opaque(self, value: object) -> object:
        import pickle

        try:
            return ["pickle", hashlib.sha256(pickle.dumps(value, 4)).hexdigest()]
        except Exception:
            # Nothing can tell whether it changed, so it always has.
            return ["unknown", os.urandom(16).hex()]
