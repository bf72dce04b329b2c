"""Turns an eval's asserts into checks. One that failed shows its text, its line and its values."""

import ast
import contextvars
import functools
import linecache
import re
from collections.abc import Collection, Iterable, Iterator
from types import FrameType
from typing import Any

from proveout._sdk.checks import CheckBook
from proveout._sdk.context import RAISED_IN, Context
from proveout._sdk.session import Turn, doubt_about, doubt_about_derived
from proveout._worker.running.failures import text_of
from proveout._worker.running.user_code import Position, UserCode, stack_of_traceback
from proveout_common.matching.previews import excerpt, preview
from proveout_protos.model_pb2 import Check, SourceLine

_MOST_VALUES = 5
_MOST_LINES = 20


def record_failed_assertions(
    exceptions: Iterable[BaseException], book: CheckBook, user_code: UserCode
) -> list[BaseException]:
    """Makes one failed check for each line that failed, however often. Returns the other exceptions."""
    others = []
    lines: set[tuple[str, int]] = set()
    for exception in exceptions:
        if (position := _own_assertion(exception, user_code)) is None:
            others.append(exception)
            continue
        frame, line = position
        file = frame.f_code.co_filename
        if len(lines) < _MOST_LINES and (file, line) not in lines:
            lines.add((file, line))
            text, first_line, test = _statement(file, line)
            seen = text_of(exception).strip() or (_values(test, frame) if test else "")
            source = SourceLine(file=user_code.helper_path(file), line=first_line)
            context: contextvars.Context = vars(exception).get(RAISED_IN) or contextvars.copy_context()
            context.run(book.failed_assertion, text, source, seen)
    return others


def record_held_assertions(held: Collection[tuple[str, int]], t: Context, user_code: UserCode) -> None:
    """Records the asserts that held as one passed check, if the verdict would have no other to rest on.

    Beside other checks they add nothing, so that they cannot lift the score. After a turn that did not
    complete, one that may have held only for what that turn lacks is an unavailable check.
    """
    book = t._book
    if doubt := doubt_about(None, t._turns):
        was_read = bool(doubt_about_derived(t._turns))
        for file, line in sorted(held):
            text, first_line, test = _statement(file, line)
            if not _asks_for_presence(test, was_read):
                check = Check(name=excerpt(text, 0, 80), expected=excerpt(text, 0, 2000), seen=doubt)
                book.add(check, SourceLine(file=user_code.helper_path(file), line=first_line))
                break
    if not held or book.has_required_check:
        return
    lines = sorted((user_code.helper_path(file), line) for file, line in held)
    places = ", ".join(f"{file}:{line}" for file, line in lines[:_MOST_LINES])
    more = f" and {len(lines) - _MOST_LINES:,} more" if len(lines) > _MOST_LINES else ""
    check = Check(name="assert", expected="no assertion fails", seen=f"held at {places}{more}", score=1.0)
    book.add(check, SourceLine(file=lines[0][0], line=lines[0][1]))


def _asks_for_presence(test: ast.expr | None, was_read: bool) -> bool:
    """Whether an assert's test is of a form that an empty reply cannot satisfy.

    If the unfinished turn `was_read`, any variable or call may stand for what it lacks.
    """
    match test:
        case ast.BoolOp(values=parts):
            return all(_asks_for_presence(part, was_read) for part in parts)
        case ast.Compare(left=ast.Attribute(attr="exit_code")):
            return True
        case ast.Compare(ops=[ast.In()], comparators=[within]) if was_read:
            return bool(re.fullmatch(r"\w+\.text(\.\w+\(\))*", ast.unparse(within)))
        case ast.Compare(left=left, ops=[ast.Eq()], comparators=[ast.Constant(value=wanted)]) if was_read:
            return bool(wanted and re.fullmatch(r"\w+\.(text|status)", ast.unparse(left)))
        case _ if was_read:
            return False
        case ast.Compare(ops=[ast.In() | ast.Gt() | ast.GtE()]) | ast.Attribute():
            return True
        case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
            return not {ast.unparse(left), ast.unparse(right)} & {"''", "[]", "{}", "0", "None", "False"}
    return False


def _own_assertion(exception: BaseException, user_code: UserCode) -> Position | None:
    """Where the user's code asserted. One from inside a library is a bug there, and no check."""
    if not isinstance(exception, AssertionError):
        return None
    called = "assert"
    for frame, line in stack_of_traceback(exception.__traceback__):
        if user_code.helper_path(frame.f_code.co_filename):
            # Such as numpy.testing.assert_allclose, or a mock's assert_called_once.
            return (frame, line) if called.lstrip("_").startswith("assert") else None
        called = frame.f_code.co_name
    return None


def _statement(file: str, line: int) -> tuple[str, int, ast.expr | None]:
    """An assert statement on one line and without its message, the line that it starts on, and its test."""
    if (node := _asserts_by_line(file).get(line)) is None:
        return linecache.getline(file, line).strip() or "assert", line, None
    test = node.test
    text = linecache.getline(file, test.lineno).encode()[test.col_offset : test.end_col_offset]
    shown = text.decode(errors="replace") if test.lineno == test.end_lineno else ast.unparse(test)
    return f"assert {shown}", node.lineno, test


@functools.lru_cache(maxsize=256)
def _asserts_by_line(file: str) -> dict[int, ast.Assert]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return {}
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Assert))
    return {line: node for node in nodes for line in range(node.lineno, (node.end_lineno or 0) + 1)}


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
