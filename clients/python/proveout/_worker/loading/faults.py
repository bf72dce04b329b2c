"""Turns whatever stops a project from loading into a Fault at the user's file and line."""

import ast
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from proveout._formats.cases.rows import CasesError, explained, origin
from proveout._project.arguments import DeclarationError, nearest
from proveout._sdk.wire import wire_text
from proveout._worker.reuse.inputs import ProjectFiles
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_, Templated
from proveout_common.text.templates import add_text


def load_fault(code: str, message: str, file: str = "", line: int = 0) -> Fault:
    fault = Fault(code, wire_text(message), status=grpc.StatusCode.INVALID_ARGUMENT)
    fault.error.source.file, fault.error.source.line = wire_text(file), line
    return fault


@contextmanager
def users_code(files: ProjectFiles, file: str, line: int = 0) -> Iterator[None]:
    """Turns what is raised inside into a Fault. The place is for one that has no frame in the project."""
    try:
        yield
    except (Fault, KeyboardInterrupt):
        raise
    except BaseException as error:
        raise _explain(error, files, file, line) from None


def _explain(error: BaseException, files: ProjectFiles, file: str, line: int) -> Fault:
    frames = [
        (path, frame)
        for frame in traceback.extract_tb(error.__traceback__)
        if (path := files.relative(frame.filename))
    ]
    if frames:
        file, line = frames[-1][0], frames[-1][1].lineno or 0
    if isinstance(error, CasesError):
        if error.line:
            return load_fault("cases-invalid", error.problem, error.file, error.line)
        return load_fault("cases-invalid", str(error), file, line)
    if isinstance(error, DeclarationError):
        return load_fault("declaration-invalid", str(error), file, _argument_line(files, file, line, error))
    if isinstance(error, SyntaxError) and (path := files.relative(error.filename or "")):
        fault = load_fault("syntax-error", f"{type(error).__name__}: {error.msg}", path, error.lineno or 0)
        fault.error.traceback = wire_text("".join(traceback.format_exception_only(error)[1:-1]))
        return fault
    fault = load_fault("load-failed", _headline(error, files, file), file, line)
    if len(frames) > 1:
        shown = (f'File "{path}", line {at.lineno}, in {at.name}\n  {at.line}\n' for path, at in frames[-20:])
        fault.error.traceback = wire_text("".join(shown))
    while (cause := error.__cause__) and len(fault.error.causes) < 5:
        add_text(fault.error, "causes", wire_text(_exception_text(error := cause)))
    return fault


def _headline(error: BaseException, files: ProjectFiles, file: str) -> str:
    if isinstance(error, SystemExit):
        return N_(
            "The file exits while it is imported, with {code}. "
            'Put what it does as a script under `if __name__ == "__main__":`.'
        ).format(code=repr(error.code))
    text = explained(_exception_text(error), error, origin)
    if isinstance(error, ModuleNotFoundError) and error.name:
        beside = os.path.join(os.path.dirname(file), error.name)
        if os.path.isfile(files.absolute(f"{beside}.py")) or os.path.isdir(files.absolute(beside)):
            message = N_("{error}. Imports start at the project's root, so write `from .{name} import ...`.")
            return message.format(error=text, name=error.name)
    if isinstance(error, ImportError) and error.name and "cannot import name" in text:
        problem, module = text.partition(" (")[0], sys.modules.get(error.name)
        if near := nearest(problem.split("'")[1], getattr(module, "__all__", None) or dir(module)):
            return f"{problem}. " + near
    return text


def _exception_text(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)).strip()
    if error.args and isinstance(own := error.args[0], Templated) and own in text:
        before, _, after = text.partition(own)
        return before + own + after
    return text


def _argument_line(files: ProjectFiles, file: str, line: int, error: DeclarationError) -> int:
    """The line of the wrong argument. A traceback has only the one on which its call starts."""
    try:
        tree = ast.parse(files.source(file))
    except (OSError, SyntaxError, ValueError):
        return line
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and node.lineno == line)
    keywords = (keyword for call in calls for keyword in call.keywords)
    return next((keyword.lineno for keyword in keywords if keyword.arg == error.argument), line)
