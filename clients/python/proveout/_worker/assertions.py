"""Turns an assertion that failed in an eval into a check: its text, its line and the values that it saw."""

import ast
import contextvars
import functools
import linecache
from collections.abc import Iterator
from types import FrameType
from typing import Any

from proveout._sdk.checks import CheckBook
from proveout._sdk.context import RAISED_IN
from proveout._sdk.turn import Turn
from proveout._worker.failures import text_of
from proveout._worker.user_code import UserCode, stack_of_traceback
from proveout_common.matching.previews import preview
from proveout_protos.model_pb2 import SourceLine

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
