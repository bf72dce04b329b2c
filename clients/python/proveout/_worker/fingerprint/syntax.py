"""Code as text that comments, formatting and the version of Python do not change."""

import ast
import functools
import inspect
from collections.abc import Iterable

_UNUSED_FIELDS = frozenset({"ctx", "kind", "type_comment", "simple"})

Function = ast.FunctionDef | ast.AsyncFunctionDef


def canonical(root: ast.AST) -> str:
    """Unlike ast.dump, it leaves out empty fields, which is how newer versions' fields look in older code."""
    words: list[str] = []
    pending: list[object] = [root]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            words.append(item)
        elif isinstance(item, ast.Constant):
            words.append(hex(item.value) if type(item.value) is int else ascii(item.value))
        elif isinstance(item, ast.AST):
            words.append(f"{type(item).__name__}(")
            pending.append(")")
            for name in _fields(item._fields):
                if (value := getattr(item, name, None)) is not None and value != []:
                    pending += (_joined(value) if isinstance(item, ast.JoinedStr) else value, f"{name}=")
        elif isinstance(item, list):
            words.append("[")
            pending += ("]", *reversed(item))
        else:
            words.append(str(item))
    return " ".join(words)


@functools.cache
def _fields(names: tuple[str, ...]) -> list[str]:
    return sorted(set(names) - _UNUSED_FIELDS)


def _joined(values: Iterable[ast.expr]) -> list[ast.expr]:
    """Versions differ in where they split an f-string's text."""
    joined: list[ast.expr] = []
    for value in values:
        if not isinstance(value, ast.Constant):
            joined.append(value)
        elif joined and isinstance(joined[-1], ast.Constant):
            joined[-1] = ast.Constant(f"{joined[-1].value!s}{value.value!s}")
        elif value.value:
            joined.append(value)
    return joined


def tidy_docstring(node: Function | ast.ClassDef) -> None:
    """Formatters re-indent docstrings. Their words still count, since a tool's docstring is a prompt."""
    if (text := ast.get_docstring(node, clean=False)) is not None:
        tidy = "\n".join(line.rstrip() for line in inspect.cleandoc(text).strip().split("\n"))
        node.body[0] = ast.copy_location(ast.Expr(ast.Constant(tidy)), node.body[0])


def dotted(node: ast.AST) -> tuple[str, ...]:
    """`a.b.c` as its three names, or () for any other expression."""
    names: list[str] = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return (node.id, *reversed(names)) if isinstance(node, ast.Name) else ()


def rooted(node: ast.AST) -> tuple[str, ...]:
    """The dotted name that an expression starts with: `a.b` for `a.b[0].c()`."""
    while not (names := dotted(node)):
        if isinstance(node, ast.Call):
            node = node.func
        elif isinstance(node, ast.Attribute | ast.Subscript | ast.Starred | ast.Await):
            node = node.value
        else:
            break
    return names


def last_name(node: ast.AST) -> str:
    """`c` for `c`, `a.b.c` and `a().c(1)`."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""
