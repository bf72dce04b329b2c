"""Compiles the user's code so that it tells the running eval which asserts held.

    assert x                assert x; @marks.held
    np.assert_equal(a, b)   @marks.checking(np.assert_equal)(a, b)
    except E: ...           except E: @marks.caught; ...
    y = f()                 y = @marks.keeping(f())    (in an async function)

`@marks` is this module, under a name that no source can spell. The assert itself stays as it is.
"""

import ast
import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, CoroutineType
from typing import Any, TypeVar

from proveout._worker.patches.containment import CURRENT_CALL, SideWork
from proveout_common.text.i18n import N_

_T = TypeVar("_T")

# The lines of the assert statements in each file that was compiled with marks.
ASSERT_LINES: dict[str, set[int]] = {}

_MARKS = "@marks"
_HAS_SOMETHING_TO_MARK = re.compile(rb"assert|async\s+def|except\s*\*")
_BLOCKS = ("body", "orelse", "finalbody")


def compile_with_marks(source: bytes, file: str) -> CodeType:
    """Compiles a file with the marks, and with its asserts even under `python -O`. Never for a .pyc."""
    if not _HAS_SOMETHING_TO_MARK.search(source):
        return compile(source, file, "exec", dont_inherit=True)
    tree = ast.parse(source, file)
    lines = ASSERT_LINES[file] = set()
    for node, is_async in _nodes(tree):
        if isinstance(node, ast.Assert):
            lines.add(node.lineno)
        elif isinstance(node, ast.ExceptHandler):
            node.body.insert(0, _mark("caught", node))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            _mark_checking(node.value)
        if is_async and not isinstance(node, ast.Expr | ast.Await):
            _mark_kept_values(node)
        for name in _BLOCKS:
            if isinstance(block := getattr(node, name, None), list):
                block[:] = _with_held_marks(block)
    _import_marks(tree)
    return compile(tree, file, "exec", dont_inherit=True, optimize=0)


def _nodes(tree: ast.Module) -> list[tuple[ast.AST, bool]]:
    """Each statement, and all that async functions evaluate, with whether it is in such a function."""
    found: list[tuple[ast.AST, bool]] = [(tree, False)]
    for node, is_async in found:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            found += [(child, isinstance(node, ast.AsyncFunctionDef)) for child in node.body]
        elif isinstance(node, ast.AnnAssign):
            # An annotation may be kept as text.
            found += [(node.value, is_async)] if node.value and is_async else []
        else:
            children = ast.iter_child_nodes(node)
            found += [(child, is_async) for child in children if is_async or not isinstance(child, ast.expr)]
    return found


def _with_held_marks(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in list(block):
        yield statement
        if isinstance(statement, ast.Assert):
            yield _mark("tuple_held" if isinstance(statement.test, ast.Tuple) else "held", statement)


def _mark_checking(call: ast.Call) -> None:
    if getattr(call.func, "attr", getattr(call.func, "id", "")).startswith("assert"):
        call.func = _passed_through("checking", call.func)


def _mark_kept_values(node: ast.AST) -> None:
    """Marks each call whose value is kept. Python itself reports a coroutine that is dropped at once."""

    def marked(value: Any) -> Any:
        return _passed_through("keeping", value) if isinstance(value, ast.Call) else value

    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        for name, value in ast.iter_fields(node):
            if name != "annotation":
                setattr(node, name, list(map(marked, value)) if isinstance(value, list) else marked(value))


def _import_marks(tree: ast.Module) -> None:
    """Adds the import of `@marks`, after the docstring and `__future__`, which must come first."""
    for at, statement in enumerate(tree.body):
        is_docstring = at == 0 and ast.get_docstring(tree, clean=False) is not None
        if not is_docstring and getattr(statement, "module", None) != "__future__":
            importing = ast.copy_location(ast.Import([ast.alias(__name__, _MARKS)]), statement)
            tree.body.insert(at, ast.fix_missing_locations(importing))
            return


def _attribute(name: str, at: ast.AST) -> ast.expr:
    module = ast.copy_location(ast.Name(_MARKS, ast.Load()), at)
    # On one line: Python would put the attribute on the last line of several.
    attribute = ast.copy_location(ast.Attribute(module, name, ast.Load()), at)
    attribute.end_lineno, attribute.end_col_offset = attribute.lineno, attribute.col_offset
    return attribute


def _mark(name: str, at: ast.AST) -> ast.stmt:
    return ast.copy_location(ast.Expr(_attribute(name, at)), at)


def _passed_through(name: str, value: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(_attribute(name, value), [value], []), value)


# What the compiled code uses.


def __getattr__(name: str) -> None:
    """Runs a statement's mark. It is an attribute, since a compiler such as Numba would refuse a call."""
    if name not in ("held", "tuple_held", "caught"):
        raise AttributeError(name)
    if (work := _side_work()) is None:
        return
    if name == "held":
        work.note_held(sys._getframe(1))
    elif name == "caught":
        work.note_caught(sys.exception())
    else:
        raise TypeError(N_("This assert tests a tuple, which is always true. Remove its parentheses."))


def checking(function: Callable[..., object]) -> Callable[..., object]:
    """A library's `assert...` function counts as an assert, but for `typing`'s, which check nothing.

    In the user's own, only the asserts that it runs count.
    """
    if _side_work() is None or not _is_a_librarys(function):
        return function

    def assert_and_count(*arguments: object, **options: object) -> None:
        if function(*arguments, **options) is None and (work := _side_work()) is not None:
            work.note_held(sys._getframe(1))

    return assert_and_count


def _is_a_librarys(function: object) -> bool:
    name = str(getattr(function, "__module__", ""))
    file = getattr(sys.modules.get(name), "__file__", None)
    return file is not None and file not in ASSERT_LINES and name not in ("typing", "typing_extensions")


def keeping(value: _T) -> _T:
    if isinstance(value, CoroutineType) and (work := _side_work()) is not None:
        work.note_coroutine(value, sys._getframe(1))
    return value


def _side_work() -> SideWork | None:
    """The running eval's record. None if it is an agent or a hook that runs the code."""
    call = CURRENT_CALL.get()
    return call.side_work if call is not None else None
