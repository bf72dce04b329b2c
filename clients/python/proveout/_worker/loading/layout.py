"""Finds the project's files of evals and experiments, and imports each under its own name."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from proveout._worker.loading.faults import load_fault
from proveout_common.text.i18n import N_

# Packages that the worker imports only when it needs them.
_NEEDED_LATER = ("attr", "attrs", "idna", "jsonschema", "polyleven", "referencing", "regex", "rpds", "yaml")


def put_on_path(root: Path) -> None:
    """Makes the project's modules importable, without letting them stand in for the worker's own.

    They come after the standard library and, if that is safe, before installed packages.
    """
    shadows = any((root / f"{name}.py").exists() or (root / name).is_dir() for name in _NEEDED_LATER)
    installed = (
        at for at, entry in enumerate(sys.path) if entry.endswith(("site-packages", "dist-packages"))
    )
    sys.path.insert(len(sys.path) if shadows else next(installed, len(sys.path)), str(root))


def python_files(root: str, folder: str) -> dict[str, str]:
    """The files under a folder, as paths from the root, by id and in order."""
    found = {}
    for name in sorted(_walk(os.path.join(root, folder), "", frozenset())):
        path = f"{folder}/{name}.py"
        if os.fsencode(path).decode("utf-8", "replace") != path:
            raise load_fault("load-failed", N_("The name of this file is not UTF-8. Rename it."), path)
        found[name] = path
    return found


def _walk(folder: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above or not os.path.isdir(folder) or os.path.exists(os.path.join(folder, "pyvenv.cfg")):
        return
    for entry in list(os.scandir(folder)):
        if entry.name.startswith(("_", ".")) or entry.name == "node_modules":
            continue
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {real})
        elif entry.name.endswith(".py") and entry.is_file():
            yield prefix + entry.name.removesuffix(".py")


def claim_package(root: str, name: str) -> None:
    """Imports a folder as the package of its name. Else an installed `evals` could win over it."""
    if os.path.isdir(os.path.join(root, name)):
        _import(name, os.path.join(root, name), is_package=True)


def import_file(root: str, path: str) -> ModuleType:
    """Imports a file under the name that an import statement would use, so that it runs only once."""
    *folders, file = path.removesuffix(".py").split("/")
    name, place = "", root
    for folder in folders:
        place = os.path.join(place, folder)
        is_hidden = bool(name) and os.path.isfile(f"{place}.py") and not _has_init(place)
        name = _child_name(name, folder, is_hidden)
        _import(name, place, is_package=True)
    place = os.path.join(place, file)
    return _import(_child_name(name, file, _has_init(place)), f"{place}.py", is_package=False)


def _child_name(package: str, name: str, is_hidden: bool) -> str:
    """A module's name, escaped: a dot would start a submodule, and a file and a folder cannot share one."""
    name = name.replace("%", "%25").replace(".", "%2E") + ("%" if is_hidden else "")
    return f"{package}.{name}" if package else name


def _has_init(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


def _import(name: str, place: str, *, is_package: bool) -> ModuleType:
    if name in sys.modules:
        return sys.modules[name]
    if is_package and not _has_init(place):
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [place]
    else:
        file = os.path.join(place, "__init__.py") if is_package else place
        found = importlib.util.spec_from_file_location(name, file)
        assert found is not None
        spec = found
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if spec.origin and spec.loader:
        spec.loader.exec_module(module)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
    return module
