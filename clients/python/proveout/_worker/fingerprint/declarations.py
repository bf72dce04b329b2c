"""Takes out of proveout's declarations the arguments whose code does not count.

Such an argument cannot change a verdict, as `runs` cannot, or it counts by its value, as `model` does.
"""

import ast

from proveout._worker.fingerprint.syntax import Function, dotted, tidy_docstring

HOOKS = ("setup", "teardown", "classify_failure")

# For each declaration, the arguments whose code does count.
_CODE = {
    "evaluation": ("setup", "teardown"),
    "agent": ("classify_failure",),
    "Experiment": ("agent", "sandbox", *HOOKS),
    "local": ("setup", "environments"),
    "docker": ("setup", "environments"),
}
_EXPERIMENT_VALUES = frozenset(
    ["model", "flags", "runs", "evals", "timeout", "budget", "early_exit", "strict", "max_concurrency", "reporters", "description"]
)


class Declarations:
    """Knows what one module calls proveout's declarations."""

    def __init__(self, tree: ast.Module, reads_docstrings: bool) -> None:
        self._reads_docstrings = reads_docstrings
        self._names: dict[str, str] = {}
        self._modules: set[str] = set()
        for node in _statements(tree):
            if isinstance(node, ast.Import):
                ours = [alias for alias in node.names if alias.name.partition(".")[0] == "proveout"]
                self._modules.update(alias.asname or "proveout" for alias in ours)
            elif isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "proveout":
                for alias in node.names:
                    self._modules.add(alias.asname or alias.name)
                    found = _CODE if alias.name == "*" else _CODE.keys() & {alias.name}
                    self._names.update({alias.asname or name: name for name in found})
            elif isinstance(node, Function | ast.ClassDef) and node in tree.body:
                self._names.pop(node.name, None)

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
        if (call := experiment_call(statement)) and dotted(call.func) in (
            ("replace",),
            ("dataclasses", "replace"),
        ):
            taken += take(call, _EXPERIMENT_VALUES)
        pending: list[ast.AST] = [statement]
        while pending:
            node = pending.pop()
            if isinstance(node, ast.Call) and (kind := self.kind(node)):
                taken += take(node, {keyword.arg for keyword in node.keywords} - {None, *_CODE[kind]})
            elif isinstance(node, Function | ast.ClassDef):
                taken += self._strip_definition(node)
            pending += ast.iter_child_nodes(node)
        return taken

    def _strip_definition(self, node: Function | ast.ClassDef) -> list[ast.expr]:
        taken: list[ast.expr] = []
        for index, decorator in enumerate(node.decorator_list):
            if isinstance(decorator, ast.Call) and (kind := self.kind(decorator)):
                taken += take(
                    decorator, {keyword.arg for keyword in decorator.keywords} - {None, *_CODE[kind]}
                )
                if not decorator.keywords:
                    node.decorator_list[index] = decorator.func
        only_declared = node.decorator_list and all(map(self.kind, node.decorator_list))
        if only_declared and not self._reads_docstrings and ast.get_docstring(node) is not None:
            del node.body[0]
        elif node.body:
            tidy_docstring(node)
        return taken


def experiment_call(statement: ast.stmt) -> ast.Call | None:
    """The call in `experiment = f(...)`."""
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or not isinstance(statement.value, ast.Call):
        return None
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return statement.value if list(map(dotted, targets)) == [("experiment",)] else None


def take(call: ast.Call, names: frozenset[str] | set[str | None]) -> list[ast.expr]:
    taken = [keyword.value for keyword in call.keywords if keyword.arg in names]
    call.keywords = [keyword for keyword in call.keywords if keyword.arg not in names]
    return taken


def _statements(tree: ast.Module) -> list[ast.AST]:
    found: list[ast.AST] = list(tree.body)
    for node in found:
        found += (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))
    return found
