"""Takes out of proveout's declarations the arguments whose code does not count.

Such an argument cannot change a verdict, as `runs` cannot, or it counts by its value, as `model` does.
"""

import ast
import bisect
import enum
import functools
import hashlib
import warnings
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from proveout._worker.reuse import syntax
from proveout._worker.reuse.names import Import, Names, names_of
from proveout._worker.reuse.syntax import (
    EXPERIMENT_VALUES,
    Function,
    Span,
    canonical,
    dotted,
    last_name,
    tidy_docstring,
)

HOOKS = ("setup", "teardown", "classify_failure")

# For each declaration, the arguments whose code does count.
_CODE = {
    "evaluation": ("setup", "teardown"),
    "agent": ("classify_failure",),
    "Experiment": ("agent", "sandbox", *HOOKS),
    "local": ("setup", "environments"),
    "docker": ("setup", "environments"),
    "kubernetes": ("setup", "environments"),
    "e2b": ("setup", "environments"),
    "vercel": ("setup", "environments"),
}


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
    span: Span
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
        return syntax.is_frozen(self.node)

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
        self.containers = syntax.containers(tree.body)
        for statement in tree.body:
            if not syntax.never_runs(statement):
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
        """The statement at a line or, given a column, the argument that was taken out there."""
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
        """Digests some of its pieces. Their order counts, but for that of imports and plain functions."""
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

    def _add(self, statement: ast.stmt, declarations: "Declarations") -> None:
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
            forwarded = take(call, syntax.EXPERIMENT_VALUES)
            piece.arguments += (Piece(self, node, Role.FORWARDED, _span(node)) for node in forwarded)
        self._classify(piece, statement)
        self.statements.append(piece)
        for name in piece.names.binds:
            self.binders[name].append(piece)
        for imported in piece.names.imports:
            self.aliases[imported.alias].append(imported)

    def _classify(self, piece: Piece, statement: ast.stmt) -> None:
        names = piece.names
        filled = syntax.filled(statement, self.containers)
        if filled is None or syntax.is_report(statement):
            piece.role = Role.EFFECT
        if syntax.is_report(statement):
            names.uses = {chain for chain in names.uses if chain[0] not in self.containers}
        if not isinstance(statement, ast.Assign):
            temporaries = syntax.temporaries(statement)
            for chains in (names.uses, names.drives, names.passes, names.writes):
                chains -= {chain for chain in chains if chain[0] in temporaries}
        if filled:
            names.binds |= filled
            names.writes |= {(name,) for name in filled}
            names.acts = True


def _split(statement: ast.stmt) -> list[ast.stmt]:
    """Makes one import of each name, so that a name which only another eval uses does not count."""
    singles: list[ast.stmt]
    if isinstance(statement, ast.Import):
        singles = [ast.Import([alias]) for alias in statement.names]
    elif isinstance(statement, ast.ImportFrom):
        singles = [ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names]
    else:
        return [statement]
    return [ast.copy_location(single, statement) for single in singles]


def _span(node: ast.stmt | ast.expr | ast.keyword) -> Span:
    first = min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])
    return (first, node.col_offset), (node.end_lineno or node.lineno, node.end_col_offset or 0)


class Declarations:
    """Takes out of proveout's declarations in one module the arguments whose code does not count.

    Such an argument cannot change a verdict, as `runs` cannot, or it counts by its value, as `model` does.
    """

    def __init__(self, tree: ast.Module, reads_docstrings: bool) -> None:
        self._reads_docstrings = reads_docstrings
        self._names: dict[str, str] = {}
        self._modules: set[str] = set()
        for node in _statements(tree.body):
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._learn(node)
        for node in tree.body:
            for target in getattr(node, "targets", ()):
                self._names.pop(last_name(target), None)
            self._names.pop(getattr(node, "name", ""), None)

    def _learn(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            source = (node.module or "") if isinstance(node, ast.ImportFrom) else alias.name
            bound = alias.asname or alias.name.partition(".")[0]
            self._names.pop(bound, None)
            if source.partition(".")[0] == "proveout":
                self._modules.add(bound)
                found = _CODE if alias.name == "*" else _CODE.keys() & {alias.name}
                self._names.update({alias.asname or name: name for name in found})

    def kind(self, node: ast.AST) -> str:
        """Which declaration a name or a call is, or ""."""
        chain = dotted(node.func if isinstance(node, ast.Call) else node)
        if len(chain) == 1:
            return self._names.get(chain[0], "")
        return chain[-1] if chain and chain[0] in self._modules and chain[-1] in _CODE else ""

    def declares_eval(self, statement: ast.stmt) -> bool:
        return isinstance(statement, Function) and "evaluation" in map(self.kind, statement.decorator_list)

    def strip(self, statement: ast.stmt) -> list[ast.expr]:
        """Changes the statement in place, and returns the arguments that it took out."""
        taken: list[ast.expr] = []
        if (call := experiment_call(statement)) and last_name(call) == "replace":
            taken += (keyword.value for keyword in take(call, EXPERIMENT_VALUES))
        if not self._modules:
            for inner in _statements([statement]):
                if isinstance(inner, Function | ast.ClassDef):
                    tidy_docstring(inner)
            return taken
        pending: list[tuple[ast.AST, frozenset[str]]] = [(statement, frozenset())]
        while pending:
            node, hidden = pending.pop()
            if isinstance(node, ast.Call):
                taken += self._strip_call(node, hidden)
            elif isinstance(node, Function | ast.ClassDef):
                taken += self._strip_definition(node, hidden)
            if isinstance(node, Function | ast.Lambda):
                hidden |= _locals(node)
            pending += ((child, hidden) for child in ast.iter_child_nodes(node))
        return taken

    def _strip_call(self, call: ast.Call, hidden: frozenset[str]) -> list[ast.expr]:
        if not (kind := self.kind(call)) or dotted(call.func)[0] in hidden:
            return []
        values = {keyword.arg for keyword in call.keywords} - {None, *_CODE[kind]}
        return [keyword.value for keyword in take(call, values)]

    def _strip_definition(self, node: Function | ast.ClassDef, hidden: frozenset[str]) -> list[ast.expr]:
        taken: list[ast.expr] = []
        for index, decorator in enumerate(node.decorator_list):
            if isinstance(decorator, ast.Call) and self.kind(decorator):
                taken += self._strip_call(decorator, hidden)
                if not decorator.keywords and not decorator.args:
                    node.decorator_list[index] = decorator.func
        only_declared = node.decorator_list and all(map(self.kind, node.decorator_list))
        if only_declared and not self._reads_docstrings and ast.get_docstring(node) is not None:
            del node.body[0]
        else:
            tidy_docstring(node)
        return taken


def experiment_call(statement: ast.AST) -> ast.Call | None:
    """The call in `experiment = f(...)`."""
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or not isinstance(statement.value, ast.Call):
        return None
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return statement.value if list(map(dotted, targets)) == [("experiment",)] else None


def take(call: ast.Call, names: Container[str | None]) -> list[ast.keyword]:
    taken = [keyword for keyword in call.keywords if keyword.arg in names]
    call.keywords = [keyword for keyword in call.keywords if keyword.arg not in names]
    return taken


def only_forwards(factory: ast.AST, argument: str) -> bool:
    """Whether a stripped function does nothing with an argument but give it to a declaration."""
    if not isinstance(factory, ast.FunctionDef) or factory.decorator_list:
        return False
    nodes = list(ast.walk(factory))
    uses = [node for node in nodes if isinstance(node, ast.Name)]
    if any(use.id in ("locals", "vars") for use in uses):
        return False
    if argument in (parameter.arg for parameter in (*factory.args.args, *factory.args.kwonlyargs)):
        return all(use.id != argument for use in uses)
    calls = (node for node in nodes if isinstance(node, ast.Call) and last_name(node) == "Experiment")
    spread = [keyword.value for call in calls for keyword in call.keywords if keyword.arg is None]
    rest = factory.args.kwarg
    return rest is not None and all(use in spread for use in uses if use.id == rest.arg)


def _locals(function: Function | ast.Lambda) -> set[str]:
    return {
        node.arg if isinstance(node, ast.arg) else node.id
        for part in (function.args, *(function.body if isinstance(function, Function) else ()))
        for node in ast.walk(part)
        if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    }


def _statements(block: list[ast.stmt]) -> list[ast.AST]:
    found: list[ast.AST] = list(block)
    for node in found:
        for name in ("body", "handlers", "cases", "orelse", "finalbody"):
            found += getattr(node, name, ())
    return found
