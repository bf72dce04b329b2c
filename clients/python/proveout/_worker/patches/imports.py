"""Hears of each import, also of a module that is loaded already, which no audit event tells of."""

import builtins
import importlib.util
import sys
from collections.abc import Callable, Container, Sequence
from importlib.machinery import ModuleSpec
from types import FrameType
from typing import Any

from proveout._worker.patches.audit import muted

# Is given the importer, the module's name, and the names that are taken from it.
OnImport = Callable[[FrameType, str, Sequence[str]], None]

_on_import: OnImport | None = None
_ignored: Container[str] = ()
_bootstrap: Any = vars(importlib)["_bootstrap"]
_stock_import, _stock_by_name, _stock_find = (
    builtins.__import__,
    _bootstrap._gcd_import,
    importlib.util.find_spec,
)


def follow_imports(listener: OnImport | None, ignored: Container[str] = ()) -> None:
    """Tells the listener of each import from now on, but for those under an `ignored` top-level name."""
    global _on_import, _ignored
    _on_import, _ignored = listener, ignored
    if builtins.__import__ is _stock_import:
        builtins.__import__ = _import
        # What import_module calls, by whichever name that was taken.
        _bootstrap._gcd_import = _import_by_name
        importlib.util.find_spec = _find_spec


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    try:
        return _stock_import(name, globals, locals, fromlist, level)
    finally:
        _tell(
            name, globals.get("__package__") if level and isinstance(globals, dict) else None, level, fromlist
        )


def _import_by_name(name: str, package: str | None = None, level: int = 0) -> Any:
    try:
        return _stock_by_name(name, package, level)
    finally:
        _tell(name, package, level, ())


def _find_spec(name: str, package: str | None = None) -> ModuleSpec | None:
    try:
        return _stock_find(name, package)
    finally:
        _tell(name.lstrip("."), package, len(name) - len(name.lstrip(".")), ())


def _tell(name: object, package: object, level: int, taken: object) -> None:
    if (listener := _on_import) is None or not isinstance(name, str):
        return
    if level > 0:
        name = f"{str(package).rsplit('.', level - 1)[0]}.{name}".rstrip(".")
    is_of_interest = name and name.partition(".")[0] not in _ignored and not muted.depth
    if is_of_interest and (importer := sys._getframe(1).f_back):
        listener(importer, name, taken if isinstance(taken, list | tuple) else ())
