"""Takes out of proveout's declarations the arguments whose code does not count.

Such an argument cannot change a verdict, as `runs` cannot, or it counts by its value, as `model` does.
"""

import ast
from collections.abc import Container

from proveout._worker.fingerprint.syntax import Function, dotted, last_name, tidy_docstring
from proveout._worker.fingerprint.vocabulary import EXPERIMENT_VALUES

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


class Declarations:
    """Knows what one module calls proveout's declarations."""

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
