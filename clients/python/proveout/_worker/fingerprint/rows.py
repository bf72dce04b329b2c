"""Digests of cases, whatever Python values they hold."""

import dataclasses
import enum
import functools
import hashlib
import os
import re
import sys
import types
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import proveout_core
from proveout._worker.fingerprint.codebase import Codebase
from proveout._worker.fingerprint.modules import Piece

# Modules whose values are whole in their text.
_PRINTABLE = frozenset({"datetime", "decimal", "uuid"})
_SCALARS = frozenset({str, int, bool, type(None)})
_CODE = (types.FunctionType, types.BuiltinFunctionType, types.ModuleType, type)


class RowDigests:
    """Digests one function's rows, and notices code in them, which only its source can stand for."""

    def __init__(self, root: str) -> None:
        self._root = root
        # The functions in the rows by file and line, and their classes.
        self._functions: set[tuple[str, int]] = set()
        self._classes: set[type] = set()
        self._modules: set[str] = set()

    def of(self, rows: Sequence[Mapping[str, Any]]) -> list[str]:
        return proveout_core.fingerprints(map(self._row, rows))

    def code(self, codebase: Codebase) -> set[Piece]:
        """The project's code that defines the functions and classes in the rows that were digested."""
        found: set[Piece] = set()
        for file, line in self._functions:
            if path := codebase.files.relative(file):
                found.update(codebase.module(path).pieces_on(line))
        for kind in self._classes:
            file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
            if path := codebase.files.relative(file):
                found.update(codebase.module(path).binders.get(kind.__qualname__.partition(".")[0], ()))
        return found

    def modules(self) -> set[str]:
        """The names of the modules that the functions and classes in those rows come from."""
        return self._modules | {kind.__module__ for kind in self._classes}

    def _row(self, row: Mapping[str, Any]) -> object:
        try:
            # The order of a row's columns does not count. That of a mapping in it may reach a prompt.
            if all(type(name) is str for name in row):
                return {name: self._plain(value) for name, value in row.items()}
            return self._plain(row)
        except RecursionError:
            return self._opaque(row)

    def _plain(self, value: Any) -> object:
        """JSON in which a list's first item says what it stands for, so that no two kinds of value meet."""
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind is float:
            return ["float", repr(value)]
        if kind is list or kind is tuple:
            return [kind.__name__, *map(self._plain, value)]
        if isinstance(value, Mapping):
            return ["mapping", *(self._plain(part) for pair in value.items() for part in pair)]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(proveout_core.fingerprints([self._plain(item) for item in value]))]
        if isinstance(value, bytes | bytearray):
            return ["bytes", hashlib.sha256(value).hexdigest()]
        if isinstance(value, PurePath):
            return [
                "path",
                os.path.relpath(value, self._root) if value.is_relative_to(self._root) else str(value),
            ]
        if kind.__module__ in _PRINTABLE or kind in (complex, range):
            return [kind.__name__, str(value)]
        if isinstance(value, re.Pattern):
            return ["pattern", self._plain(value.pattern), value.flags]
        return self._object(value)

    def _object(self, value: Any) -> object:
        if isinstance(value, _CODE):
            if isinstance(value, type):
                self._classes.add(value)
            elif isinstance(value, types.FunctionType):
                self._functions.add((value.__code__.co_filename, value.__code__.co_firstlineno))
            module = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
            self._modules.add(str(module))
            cells = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
            name = getattr(value, "__qualname__", value.__name__)
            return ["code", name, self._plain(cells), self._plain(getattr(value, "__defaults__", None))]
        self._classes.add(type(value))
        if isinstance(value, enum.Enum):
            state: object = (value.name, value.value)
        elif isinstance(value, functools.partial):
            state = (value.func, value.args, value.keywords)
        elif dataclasses.is_dataclass(value):
            state = [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
        else:
            try:
                # What pickle would keep, without pickle's bytes, which depend on what is shared in memory.
                reduced = value.__reduce_ex__(2)
            except Exception:
                return self._opaque(value)
            made_from = [part for part in reduced[1] if not isinstance(part, type)]
            state = [made_from, *reduced[2:3], *(list(items or ()) for items in reduced[3:5])]
        return ["object", type(value).__qualname__, self._plain(state)]

    def _opaque(self, value: object) -> object:
        import pickle

        try:
            return ["pickle", hashlib.sha256(pickle.dumps(value, 4)).hexdigest()]
        except Exception:
            # Nothing can tell whether it changed, so it always has.
            return ["unknown", os.urandom(16).hex()]
