"""Turns an assertion that failed in an eval into a check: its text, its line and the values that it saw."""

import ast
import contextvars
import functools
import inspect
import linecache
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from proveout._sdk.checks import CheckBook
from proveout._sdk.context import RAISED_IN
from proveout._sdk.turn import Turn
from proveout._worker.failures import text_of
from proveout._worker.user_code import UserCode, stack_of_traceback
from proveout_common.matching.previews import preview
from proveout_protos.model_pb2 import Check, SourceLine

_MOST_VALUES = 5


def record_assertion(error: AssertionError, book: CheckBook, user_code: UserCode) -> bool:
    """Returns whether it is the user's own. One from inside a library is a bug there, and no check."""
    called = "assert"
    for frame, line in stack_of_traceback(error.__traceback__):
        if path := user_code.path_of(frame.f_code.co_filename):
            # Such as numpy.testing.assert_allclose, or a mock's assert_called_once.
            if not called.lstrip("_").startswith("assert"):
                return False
            text, first_line, test = _statement(frame.f_code.co_filename, line)
            seen = text_of(error).strip() or (_values(test, frame) if test else "")
            context: contextvars.Context = vars(error).get(RAISED_IN) or contextvars.copy_context()
            context.run(book.failed_assertion, text, SourceLine(file=path, line=first_line), seen)
            return True
        called = frame.f_code.co_name
    return False


def record_held_assertions(function: Callable[..., Any], book: CheckBook, user_code: UserCode) -> None:
    """An eval that checks with `assert` alone, and got to its end, has one passed check for them all."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code and (line := _first_assertion(code)) and (path := user_code.path_of(code.co_filename)):
        check = Check(name="assert", expected="no assertion fails", seen="none failed", score=1.0)
        book.add(check, SourceLine(file=path, line=line))


@functools.lru_cache(maxsize=1024)
def _first_assertion(code: CodeType) -> int:
    """The line of the function's first assert statement, or 0."""
    last = max((line for *_, line in code.co_lines() if line), default=0)
    return next(
        (line for line in _assertion_lines(code.co_filename) if code.co_firstlineno <= line <= last), 0
    )


@functools.lru_cache(maxsize=256)
def _assertion_lines(file: str) -> list[int]:
    source = "".join(linecache.getlines(file))
    try:
        nodes = ast.walk(ast.parse(source)) if "assert" in source and __debug__ else ()
        return sorted(node.lineno for node in nodes if isinstance(node, ast.Assert))
    except (SyntaxError, ValueError):
        return []


@functools.lru_cache(maxsize=1024)
def _statement(file: str, line: int) -> tuple[str, int, ast.expr | None]:
    """An assert statement on one line and without its message, the line that it starts on, and its test."""
    source = "".join(linecache.getlines(file))
    try:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Assert) and node.lineno <= line <= (node.end_lineno or 0):
                text = ast.get_source_segment(source, node.test) or ""
                return (
                    f"assert {text if text.isprintable() else ast.unparse(node.test)}",
                    node.lineno,
                    node.test,
                )
    except (SyntaxError, ValueError):
        pass
    return linecache.getline(file, line).strip() or "assert", line, None


def _values(test: ast.expr, frame: FrameType) -> str:
    values = dict(_named_values(test, frame))
    return ", ".join(f"{name} is {preview(values[name])}" for name in list(values)[:_MOST_VALUES])


def _named_values(node: ast.AST, frame: FrameType) -> Iterator[tuple[str, object]]:
    if isinstance(node, ast.Lambda | ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp):
        # Their own variables are gone, and a local of the same name would mislead.
        return
    try:
        value = _look_up(node, frame)
    except Exception:
        for child in ast.iter_child_nodes(node):
            yield from _named_values(child, frame)
    else:
        if not callable(value):
            yield ast.unparse(node), value


def _look_up(node: ast.AST, frame: FrameType) -> Any:
    """The value of a local variable or of a part of one. It raises rather than run any of the user's code."""
    match node:
        case ast.Name(id=name):
            return frame.f_locals[name]
        case ast.Attribute(value=inner, attr=name):
            holder = _look_up(inner, frame)
            return getattr(holder, name) if type(holder) is Turn else vars(holder)[name]
        case ast.Subscript(value=inner, slice=ast.Constant(value=key)):
            if type(holder := _look_up(inner, frame)) in (dict, list, tuple):
                return holder[key]
    raise LookupError
