"""A project's module as pieces of code, each of which counts for an eval or does not."""

import ast
import bisect
import enum
import functools
import hashlib
import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from proveout._worker.fingerprint import effects, vocabulary
from proveout._worker.fingerprint.declarations import HOOKS, Declarations, experiment_call, take
from proveout._worker.fingerprint.names import Import, Names, names_of
from proveout._worker.fingerprint.syntax import Function, canonical


class Role(enum.Enum):
    # Counts where one of its names is used.
    DEFINITION = enum.auto()
    # Counts wherever its module is imported.
    EFFECT = enum.auto()
    # An argument that was taken out of a declaration. Counts only if it changes what other code uses.
    ASIDE = enum.auto()
    # Arguments of `experiment = Experiment(...)`.
    HOOK = enum.auto()
    SANDBOX = enum.auto()
    # An argument such as `runs` in `experiment = factory(...)`. Counts if the factory itself uses it.
    FORWARDED = enum.auto()


@dataclass(eq=False)
class Piece:
    """A top-level statement, or an argument that was taken out of one."""

    module: "Module" = field(repr=False)
    node: ast.AST
    role: Role
    # Where it starts and ends, as line and column.
    span: tuple[tuple[int, int], tuple[int, int]]
    # Whether it declares an eval or the experiment.
    declares: bool = False
    # Whether it is an Experiment(...) that holds nothing but its agent any more.
    is_split: bool = False
    arguments: list["Piece"] = field(default_factory=list)

    @functools.cached_property
    def names(self) -> Names:
        return names_of(self.node)

    @functools.cached_property
    def is_frozen(self) -> bool:
        return effects.is_frozen(self.node)

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @functools.cached_property
    def text(self) -> str:
        return canonical(self.node)


class Module:
    def __init__(self, path: str, source: bytes) -> None:
        self.path = path
        self.statements: list[Piece] = []
        self.binders: dict[str, list[Piece]] = defaultdict(list)
        self.aliases: dict[str, list[Import]] = defaultdict(list)
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            # An import that never happens may name a file that does not compile. Its bytes count.
            tree = ast.parse(f"unreadable({hashlib.sha256(source).hexdigest()!r})")
        reads_docstrings = b"__doc__" in source or b"getdoc" in source
        if reads_docstrings and (docstring := ast.get_docstring(tree)):
            tree.body[0] = ast.parse(f"__doc__ = {docstring!r}").body[0]
        declarations = Declarations(tree, reads_docstrings)
        self.containers = effects.containers(tree.body)
        for statement in tree.body:
            if not effects.never_runs(statement):
                for single in _split(statement):
                    self._add(single, declarations)

    @functools.cached_property
    def pieces(self) -> list[Piece]:
        return [piece for statement in self.statements for piece in (statement, *statement.arguments)]

    @functools.cached_property
    def changed_names(self) -> set[str]:
        """The names that its own code changes, or binds again from within a function."""
        return {chain[0] for piece in self.pieces for chain in piece.names.writes} - self.aliases.keys()

    def piece_at(self, line: int, column: int | None) -> Piece | None:
        """The statement there or, given a column, the argument if it is in one."""
        here = (line, column or 0)
        index = bisect.bisect_left(self.statements, here, key=lambda statement: statement.span[1])
        if index == len(self.statements) or (statement := self.statements[index]).span[0][0] > line:
            return None
        inside = (a for a in statement.arguments if column is not None and a.span[0] <= here < a.span[1])
        return next(inside, statement)

    def statements_on(self, line: int) -> list[Piece]:
        first = bisect.bisect_left(self.statements, line, key=lambda statement: statement.span[1][0])
        end = bisect.bisect_right(self.statements, line, key=lambda statement: statement.span[0][0])
        return self.statements[first:end]

    def pieces_on(self, line: int) -> list[Piece]:
        pieces = (
            piece for statement in self.statements_on(line) for piece in (statement, *statement.arguments)
        )
        return [piece for piece in pieces if piece.span[0][0] <= line <= piece.span[1][0]]

    def digest(self, pieces: Iterable[Piece]) -> str:
        """Order counts, except for imports and plain functions, which are the same wherever they stand."""
        texts = [
            (self._floats(piece), piece.text)
            for piece in sorted(pieces, key=lambda piece: (piece.span, piece.text))
        ]
        ordered = [text for floats, text in texts if not floats] + sorted(
            text for floats, text in texts if floats
        )
        return hashlib.sha256("\n".join(ordered).encode()).hexdigest()

    def _floats(self, piece: Piece) -> bool:
        return (
            isinstance(piece.node, ast.Import | ast.ImportFrom | Function)
            and piece.role is Role.DEFINITION
            and not piece.names.acts
            and all(len(self.binders[name]) == 1 for name in piece.names.binds)
        )

    def _add(self, statement: ast.stmt, declarations: Declarations) -> None:
        call = experiment_call(statement)
        piece = Piece(self, statement, Role.DEFINITION, _span(statement))
        piece.declares = call is not None or declarations.declares_eval(statement)
        piece.arguments += (
            Piece(self, node, Role.ASIDE, _span(node)) for node in declarations.strip(statement)
        )
        if call and declarations.kind(call) == "Experiment":
            for name, role in (("sandbox", Role.SANDBOX), *((hook, Role.HOOK) for hook in HOOKS)):
                piece.arguments += (Piece(self, node, role, _span(node)) for node in take(call, {name}))
            piece.is_split = all(keyword.arg for keyword in call.keywords)
        elif call:
            forwarded = take(call, vocabulary.EXPERIMENT_VALUES)
            piece.arguments += (Piece(self, node, Role.FORWARDED, _span(node)) for node in forwarded)
        self._classify(piece, statement)
        self.statements.append(piece)
        for name in piece.names.binds:
            self.binders[name].append(piece)
        for imported in piece.names.imports:
            self.aliases[imported.alias].append(imported)

    def _classify(self, piece: Piece, statement: ast.stmt) -> None:
        names = piece.names
        filled = effects.filled(statement, self.containers)
        if filled is None or effects.is_report(statement):
            piece.role = Role.EFFECT
        if effects.is_report(statement):
            names.uses = {chain for chain in names.uses if chain[0] not in self.containers}
        if not isinstance(statement, ast.Assign):
            temporaries = effects.temporaries(statement)
            for chains in (names.uses, names.drives, names.passes, names.writes):
                chains -= {chain for chain in chains if chain[0] in temporaries}
        if filled:
            names.binds |= filled
            names.writes |= {(name,) for name in filled}
            names.acts = True


def _split(statement: ast.stmt) -> list[ast.stmt]:
    """One import for each name, so that a name which only another eval uses does not count."""
    singles: list[ast.stmt]
    if isinstance(statement, ast.Import):
        singles = [ast.Import([alias]) for alias in statement.names]
    elif isinstance(statement, ast.ImportFrom):
        singles = [ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names]
    else:
        return [statement]
    return [ast.copy_location(single, statement) for single in singles]


def _span(node: ast.stmt | ast.expr | ast.keyword) -> tuple[tuple[int, int], tuple[int, int]]:
    first = min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])
    return (first, node.col_offset), (node.end_lineno or node.lineno, node.end_col_offset or 0)
