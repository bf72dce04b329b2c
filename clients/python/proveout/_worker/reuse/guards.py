"""What decides, within one function, whether a call in it is made.

A cache is a decision not to read again. So where nothing that outlives a call can decide it, every attempt
that runs the function makes the call itself, and none can be using what an earlier one read.
"""

import ast
import itertools
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from proveout._worker.reuse import syntax
from proveout._worker.reuse.names import Chain
from proveout._worker.reuse.syntax import Comprehension, Function, Span, dotted, rooted

_Scope = Function | ast.Lambda


@dataclass
class Origins:
    """Where the values of some expressions can come from."""

    # The module's names.
    chains: set[Chain] = field(default_factory=set)
    has_parameters: bool = False
    # A closure, a default value that can be changed, or a module that the function imports.
    has_memory: bool = False


class Site(NamedTuple):
    """A place where a function calls, awaits or iterates over something."""

    guards: Origins
    # What it calls, if that is one of the module's names. Otherwise, where the callee comes from.
    name: Chain
    callee: Origins
    # The last name in `a.b()`.
    method: str
    arguments: Origins


def site_at(root: ast.AST, span: Span) -> Site:
    """Describes the call at a place in a statement, with all that decides whether it is made."""
    path = [root]
    while inner := next((child for child in _children(path[-1]) if _holds(child, span)), None):
        path.append(inner)
    scopes = [at for at, node in enumerate(path[:-1]) if isinstance(node, _Scope)]
    names = _Locals([path[at] for at in scopes])
    guards = names.origins(_guards(path[scopes[-1] :], span) if scopes else ())
    node = path[-1].value if isinstance(path[-1], ast.Await) else path[-1]
    if not isinstance(node, ast.Call):
        whole = names.origins(_header(node))
        return Site(guards, (), whole, "", whole)
    name = chain if (chain := dotted(node.func)) and not names.has(chain[0]) else ()
    receiver = [node.func.value] if isinstance(node.func, ast.Attribute) else []
    return Site(
        guards,
        name,
        names.origins([] if name else [node.func]),
        getattr(node.func, "attr", ""),
        names.origins([*receiver, *node.args, *node.keywords]),
    )


def _guards(path: list[ast.AST], span: Span) -> Iterator[ast.AST]:
    for node, child in itertools.pairwise(path):
        if isinstance(node, ast.If | ast.IfExp | ast.While | ast.For | ast.AsyncFor | ast.Match):
            yield from (part for part in _header(node) if part is not child)
        elif isinstance(node, Comprehension):
            yield from (
                part for each in node.generators for part in (each.iter, *each.ifs) if part is not child
            )
        elif isinstance(node, ast.BoolOp):
            yield from (value for value in node.values if _span(value)[1] <= span[0])
        elif isinstance(node, ast.Try | ast.TryStar) and child not in (*node.body, *node.finalbody):
            yield from node.body
        for earlier in _children(node):
            is_before = isinstance(earlier, ast.stmt) and _span(earlier)[1] <= span[0]
            if is_before and any(
                isinstance(part, ast.Return | ast.Continue | ast.Break) for part in ast.walk(earlier)
            ):
                yield earlier


class _Locals:
    """The names of the innermost of some nested functions."""

    def __init__(self, scopes: list[ast.AST]) -> None:
        self._values: dict[str, list[ast.AST]] = {}
        self._parameters: set[str] = set()
        self._lasting = {name for outer in scopes[:-1] for name in _bound(outer)}
        if not scopes or not isinstance(function := scopes[-1], _Scope):
            return
        shared = {n for s in ast.walk(function) if isinstance(s, ast.Global | ast.Nonlocal) for n in s.names}
        own = set(_bound(function)) - shared
        self._lasting -= own
        self._parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        if not all(map(syntax.is_frozen, filter(None, function.args.defaults + function.args.kw_defaults))):
            self._lasting |= self._parameters
        self._values = {name: [] for name in own}
        for node in ast.walk(function):
            if isinstance(node, ast.Import | ast.ImportFrom):
                source = getattr(node, "module", None) or node.names[0].name
                if source.partition(".")[0] not in sys.stdlib_module_names:
                    self._lasting.update(_bound(node))
            elif node is not function and isinstance(node, ast.stmt | ast.comprehension | ast.NamedExpr):
                # A name depends on the statements that bind or change it, and on those around them.
                changed = rooted(node.value)[:1] if isinstance(node, ast.Expr) else ()
                for name in own.intersection((*_bound(node), *changed)) - self._parameters.intersection(
                    changed
                ):
                    self._values[name] += _header(node)

    def has(self, name: str) -> bool:
        return name in self._values or name in self._lasting

    def origins(self, nodes: Iterable[ast.AST]) -> Origins:
        found, seen, pending = Origins(), set(), list(nodes)
        while pending:
            if not (chain := dotted(node := pending.pop())):
                pending += ast.iter_child_nodes(node)
            elif not self.has(name := chain[0]):
                found.chains.add(chain)
            elif name not in seen:
                seen.add(name)
                found.has_parameters |= name in self._parameters
                found.has_memory |= name in self._lasting
                pending += self._values.get(name, ())
        return found


def _bound(root: ast.AST) -> Iterator[str]:
    for node in ast.walk(root):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, Function | ast.ClassDef) and node is not root:
            yield node.name


def _header(node: ast.AST) -> list[ast.AST]:
    """A block without the statements in it. Anything else is whole."""
    if isinstance(node, ast.If | ast.IfExp | ast.While):
        return [node.test]
    if isinstance(node, ast.For | ast.AsyncFor):
        return [node.iter]
    if isinstance(node, ast.With | ast.AsyncWith):
        return [item.context_expr for item in node.items]
    if isinstance(node, ast.Match):
        return [node.subject, *(case.guard for case in node.cases if case.guard)]
    return [node]


def _children(node: ast.AST) -> Iterator[ast.AST]:
    """A node's children that have a place in the source."""
    for child in ast.iter_child_nodes(node):
        yield from [child] if hasattr(child, "end_col_offset") else _children(child)


def _holds(node: ast.AST, span: Span) -> bool:
    start, end = _span(node)
    return start <= span[0] and span[1] <= end


def _span(node: ast.AST) -> Span:
    at = vars(node).get
    return (at("lineno", 0), at("col_offset", 0)), (at("end_lineno", 0), at("end_col_offset", 0))
