"""Which of a module's names a piece of code binds, uses and changes."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from proveout._worker.reuse import syntax
from proveout._worker.reuse.syntax import Comprehension, Function, dotted, last_name, rooted

# A dotted name, such as ("os", "environ").
Chain: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class Import:
    # The name that it binds: "*" for all, and "" for none that the module can see.
    alias: str
    level: int
    # What the name then stands for, and what has to be loaded. They differ for `import a.b`.
    target: Chain
    loads: Chain
    # How many of the target's names are surely modules, and not values in one.
    depth: int


@dataclass
class Names:
    binds: set[str] = field(default_factory=set)
    uses: set[Chain] = field(default_factory=set)
    imports: list[Import] = field(default_factory=list)
    # Names that it surely changes, whose methods it calls, and that it hands to a call.
    writes: set[Chain] = field(default_factory=set)
    drives: set[Chain] = field(default_factory=set)
    passes: set[Chain] = field(default_factory=set)
    # Whether it calls anything of unknown effect while the module is imported.
    acts: bool = False
    # Whether it can hold a value from one call to the next: in a cache, a closure or an object.
    remembers: bool = False
    introspects: bool = False
    mentions_judge: bool = False


@dataclass(frozen=True)
class _Scope:
    # All names that hide the module's, and those of them whose values end with the call.
    hidden: frozenset[str] = frozenset()
    fresh: frozenset[str] = frozenset()
    in_function: bool = False
    in_class: bool = False


def names_of(root: ast.AST) -> Names:
    names = Names()
    pending = [(root, _Scope())]
    while pending:
        node, scope = pending.pop()
        if isinstance(node, ast.Constant):
            names.mentions_judge |= node.value == "judge"
        elif isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            pending += ((child, scope) for child in _reference(node, scope, names))
        elif isinstance(node, Function | ast.Lambda | ast.ClassDef):
            pending += _definition(node, scope, names)
        elif isinstance(node, Comprehension):
            pending += _comprehension(node, scope)
        else:
            _other(node, scope, names)
            pending += ((child, scope) for child in ast.iter_child_nodes(node))
    return names


def _reference(node: ast.Name | ast.Attribute | ast.Subscript, scope: _Scope, names: Names) -> list[ast.AST]:
    chain = dotted(node)
    if not isinstance(node.ctx, ast.Load):
        if isinstance(node, ast.Name):
            _bind(node.id, scope, names)
            return []
        _write(rooted(node.value), scope, names)
    names.mentions_judge |= "judge" in (chain or (last_name(node),))
    if not chain:
        return list(ast.iter_child_nodes(node))
    if chain[0] not in scope.hidden:
        names.uses.add(chain)
        names.introspects |= chain[0] in syntax.INTROSPECTION or chain[:2] == ("sys", "modules")
    return []


def _bind(name: str, scope: _Scope, names: Names) -> None:
    if name in scope.hidden or scope.in_class:
        return
    if scope.in_function:
        names.writes.add((name,))
        names.uses.add((name,))
    else:
        names.binds.add(name)


def _write(chain: Chain, scope: _Scope, names: Names) -> None:
    if chain and chain[0] not in scope.hidden:
        names.writes.add(chain)
    # An agent's ctx.state ends with its session.
    elif chain and scope.in_function and chain[0] not in scope.fresh and chain[:2] != ("ctx", "state"):
        names.remembers = True


def _definition(
    node: Function | ast.Lambda | ast.ClassDef, scope: _Scope, names: Names
) -> Iterator[tuple[ast.AST, _Scope]]:
    body: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else list(node.body)
    if not isinstance(node, ast.Lambda):
        _bind(node.name, scope, names)
        for decorator in node.decorator_list:
            if last_name(decorator) not in syntax.PLAIN_DECORATORS:
                names.remembers = True
                if last_name(decorator) not in syntax.CACHES:
                    _call(ast.Call(decorator, [], []), scope, names)
    if isinstance(node, ast.ClassDef):
        inner = _Scope(scope.hidden, scope.fresh, scope.in_function, in_class=True)
        unknown = [base for base in node.bases if last_name(base) not in syntax.PLAIN_BASES]
        names.acts |= not scope.in_function and bool(unknown or node.keywords)
        names.passes.update(filter(None, map(rooted, unknown)))
    else:
        inner = _function_scope(node, body, scope)
    inside = set(map(id, body))
    for child in ast.iter_child_nodes(node):
        yield child, inner if id(child) in inside else scope


def _function_scope(node: Function | ast.Lambda, body: list[ast.AST], outer: _Scope) -> _Scope:
    parameters = {one.arg for one in ast.iter_child_nodes(node.args) if isinstance(one, ast.arg)}
    assigned: set[str] = set()
    aliases: set[str] = set()
    module_wide: set[str] = set()
    pending = list(body)
    while pending:
        child = pending.pop()
        if isinstance(child, Function | ast.ClassDef):
            assigned.add(child.name)
        elif isinstance(child, ast.Name) and not isinstance(child.ctx, ast.Load):
            assigned.add(child.id)
        elif isinstance(child, ast.alias):
            aliases.add(child.asname or child.name.partition(".")[0])
        elif isinstance(child, ast.Global):
            module_wide.update(child.names)
        elif not isinstance(child, ast.Lambda | Comprehension):
            if isinstance(child, ast.Assign) and isinstance(child.value, ast.Name | ast.Attribute):
                aliases.update(target.id for target in child.targets if isinstance(target, ast.Name))
            pending += ast.iter_child_nodes(child)
    fresh = (assigned - aliases - parameters) | (
        {"self"} if getattr(node, "name", "") == "__init__" else set()
    )
    hidden = (outer.hidden | parameters | assigned | aliases) - module_wide
    return _Scope(hidden, frozenset(fresh), in_function=True)


def _comprehension(node: Comprehension, scope: _Scope) -> Iterator[tuple[ast.AST, _Scope]]:
    targets = {
        name.id
        for generator in node.generators
        for name in ast.walk(generator.target)
        if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store)
    }
    inner = _Scope(scope.hidden | targets, scope.fresh | targets, scope.in_function, scope.in_class)
    yield node.generators[0].iter, scope
    for child in ast.iter_child_nodes(node):
        parts = ast.iter_child_nodes(child) if isinstance(child, ast.comprehension) else (child,)
        yield from ((part, inner) for part in parts if part is not node.generators[0].iter)


def _other(node: ast.AST, scope: _Scope, names: Names) -> None:
    if isinstance(node, ast.Call):
        _call(node, scope, names)
    elif isinstance(node, ast.Import | ast.ImportFrom):
        _import(node, scope, names)
    elif isinstance(node, ast.Nonlocal):
        names.remembers = True
    elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        if node.target.id not in scope.hidden:
            names.uses.add((node.target.id,))
            names.writes.add((node.target.id,))
            names.acts |= not scope.in_function
    elif isinstance(node, ast.AnnAssign | ast.arg) and node.annotation:
        # A model's or a tool's schema is built from annotations, and they may be in quotes.
        for part in ast.walk(node.annotation):
            if isinstance(part, ast.Constant) and isinstance(part.value, str):
                names.uses.update((word,) for word in re.findall(r"(?<![\w.])\w+", part.value))


def _call(node: ast.Call, scope: _Scope, names: Names) -> None:
    callee = last_name(node.func)
    if callee in syntax.IMPORTS_BY_NAME:
        _import_by_name(node, names)
    elif callee in ("vars", "locals") and not scope.in_function and not node.args:
        names.introspects = True
    elif callee == "setattr" and node.args:
        _write(rooted(node.args[0]), scope, names)
    if isinstance(node.func, ast.Name) and callee in syntax.PURE:
        return
    if isinstance(node.func, ast.Attribute) and callee in syntax.READERS:
        return
    names.acts |= not scope.in_function and callee not in ("evaluation", "agent", *syntax.CACHES)
    if isinstance(node.func, ast.Attribute) and callee in syntax.MUTATORS:
        _write(rooted(node.func.value), scope, names)
    if (receiver := rooted(node.func)) and receiver[0] not in scope.hidden:
        names.drives.add(receiver)
    elif len(receiver) > 2 and receiver[0] == "self":
        names.remembers = True
    for argument in (*node.args, *(keyword.value for keyword in node.keywords)):
        if (
            not isinstance(argument, ast.Call)
            and (chain := rooted(argument))
            and chain[0] not in scope.hidden
        ):
            names.passes.add(chain)


def _import(node: ast.Import | ast.ImportFrom, scope: _Scope, names: Names) -> None:
    for alias in node.names:
        if isinstance(node, ast.Import):
            level, loads = 0, tuple(alias.name.split("."))
            target = module = loads if alias.asname else loads[:1]
        else:
            level, module = node.level, tuple(node.module.split(".")) if node.module else ()
            target = loads = module if alias.name == "*" else (*module, alias.name)
        bound = alias.asname or alias.name.partition(".")[0]
        if scope.in_function or scope.in_class:
            names.imports.append(Import("", level, loads, loads, len(module)))
        else:
            names.imports.append(Import(bound, level, target, loads, len(module)))
            names.binds.add(bound)


def _import_by_name(node: ast.Call, names: Names) -> None:
    """Notes `import_module("a")` as an import. A name that is computed is seen when the import happens."""
    if len(node.args) == 1 and not node.keywords and isinstance(name := node.args[0], ast.Constant):
        chain = tuple(str(name.value).split("."))
        if chain[0]:
            names.imports.append(Import("", 0, chain, chain, len(chain)))
