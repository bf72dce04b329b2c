"""The eval functions that one file declares, with the keys of their cases."""

import enum
import inspect
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from proveout._formats.cases.columns import with_columns
from proveout._formats.cases.origins import origin
from proveout._sdk.agent import name_of
from proveout._sdk.evaluation import DECLARED, Case, Evaluation
from proveout._sdk.wire import wire_text
from proveout._worker.load_faults import load_fault, users_code
from proveout._worker.project_files import ProjectFiles
from proveout._worker.signatures import check_signature
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_

_LONGEST_KEY = 1000


@dataclass(eq=False)
class LoadedFunction:
    id: str
    evaluation: Evaluation
    # The top-level statement that declared it.
    file: str
    line: int
    keys: Sequence[str] = ()

    @property
    def cases(self) -> Sequence[Case] | None:
        return self.evaluation.cases

    @property
    def eval_ids(self) -> list[str]:
        return [self.id] if self.cases is None else [f"{self.id}/{key}" for key in self.keys]

    def fault(self, code: str, message: str) -> Fault:
        return load_fault(code, message, self.file, self.line)


def declared_in(module: ModuleType, file_id: str, path: str) -> Iterator[LoadedFunction]:
    """Those that the file's own top level made. One that it imports belongs to the file that it came from."""
    bound: dict[int, list[str]] = {}
    for name, value in vars(module).items():
        bound.setdefault(id(value), []).append(name)
    lines: dict[str, int] = {}
    for evaluation, line in vars(module).get(DECLARED, ()):
        own, names = name_of(evaluation.function), bound.get(id(evaluation), [])
        # One that a factory made goes by the name that it was given here.
        name = own if own in names or not names or _was_renamed(evaluation.function) else names[0]
        function = LoadedFunction(wire_text(f"{file_id}/{name}"), evaluation, path, line)
        if name in lines:
            raise function.fault(
                "duplicate-id",
                f"The eval {function.id} is declared twice, first on line {lines[name]}. Rename one of them.",
            )
        if not names and inspect.getattr_static(vars(module).get(own), "__wrapped__", None) is evaluation:
            raise function.fault(
                "declaration-invalid", f"Put @evaluation above the other decorators of {own}."
            )
        lines[name] = line
        yield function


def _was_renamed(function: Any) -> bool:
    inner = inspect.unwrap(function)
    return inspect.isfunction(inner) and inner.__name__ != inner.__code__.co_name


def prepare(function: LoadedFunction, files: ProjectFiles) -> None:
    """Checks the function, and works out its keys."""
    evaluation, cases = function.evaluation, function.cases
    given = ("t",) if cases is None else ("t", "case")
    with users_code(files, function.file, function.line):
        check_signature("eval", evaluation.function, given, least=len(given))
        check_signature("setup", evaluation.setup, given)
        check_signature("teardown", evaluation.teardown, given)
    if cases is not None:
        function.keys = (
            list(map(str, range(len(cases)))) if evaluation.key is None else _keys(function, cases, files)
        )


def _keys(function: LoadedFunction, cases: Sequence[Case], files: ProjectFiles) -> list[str]:
    numbers: dict[str, int] = {}
    key = function.evaluation.key
    number = 0
    try:
        with users_code(files, function.file, function.line):
            for number, row in enumerate(cases):
                if callable(key):
                    value = key(row)
                elif key is not None and key in row:
                    value = row[key]
                else:
                    problem = f"{_case(function, number)} has no column {key!r} to take its key from."
                    raise _row_fault(function, row, with_columns(problem, key, row))
                text = _key_text(function, number, row, value)
                if (first := numbers.setdefault(text, number)) != number:
                    raise _duplicate(function, text, cases, first, number)
    except Fault as fault:
        if fault.code == "load-failed":
            place = origin(cases[number])
            where = f"{place[0]}:{place[1]}" if place else f"case {number}"
            fault.error.message = wire_text(f"The key function raised on {where}. {fault.error.message}")
            raise Fault.of(fault.error, fault.status) from None
        raise
    return list(numbers)


def _key_text(function: LoadedFunction, number: int, row: Case, value: object) -> str:
    value = value.value if isinstance(value, enum.Enum) else value
    if isinstance(value, list | dict | set | bytes) or _prints_its_address(value):
        problem = N_("{case} has a key of type {kind}. A key must be a string or a number.")
    else:
        parts = value if isinstance(value, tuple) else [value]
        text = (
            ""
            if value is None
            else "/".join(os.fspath(p) if isinstance(p, os.PathLike) else str(p) for p in parts)
        )
        if text.strip() and len(text) <= _LONGEST_KEY:
            return wire_text(text)
        too_long, empty = N_("{case} has a key of over {most} characters."), N_("{case} has an empty key.")
        problem = too_long if text.strip() else empty
    message = problem.format(
        case=_case(function, number), kind=type(value).__name__, most=f"{_LONGEST_KEY:,}"
    )
    raise _row_fault(function, row, message)


def _case(function: LoadedFunction, number: int) -> str:
    return f"Case {number} of {function.id}"


def _duplicate(function: LoadedFunction, key: str, cases: Sequence[Case], first: int, second: int) -> Fault:
    place = origin(cases[first])
    earlier = f"the case at {place[0]}:{place[1]}" if place else f"case {first}"
    message = (
        f"{_case(function, second)} has the duplicate key {key!r}, as {earlier} does. Give each its own."
    )
    return _row_fault(function, cases[second], message, "duplicate-id")


def _row_fault(function: LoadedFunction, row: Case, message: str, code: str = "cases-invalid") -> Fault:
    return load_fault(code, message, *(origin(row) or (function.file, function.line)))


def _prints_its_address(value: object) -> bool:
    return callable(value) or (type(value).__repr__, type(value).__str__) == (object.__repr__, object.__str__)
