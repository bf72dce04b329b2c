"""Makes the project's modules importable, always from their source."""

import importlib.machinery as machinery
import os
import sys
from pathlib import Path
from types import CodeType

from proveout._worker.user_code import UserCode

# Packages that the worker imports only when it needs them.
_NEEDED_LATER = (
    "attr",
    "attrs",
    "h11",
    "h2",
    "hpack",
    "idna",
    "jsonschema",
    "rapidfuzz",
    "regex",
    "referencing",
    "rpds",
    "yaml",
)


class _SourceLoader(machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """A .pyc is checked by size and whole seconds, so it can hide an edit."""
        return self.source_to_code(self.get_data(self.path), self.path)


def open_project(root: Path, user_code: UserCode) -> None:
    """Puts the root on sys.path: after the standard library and, if that is safe, before the rest."""
    shadows = any((root / f"{name}.py").exists() or (root / name).is_dir() for name in _NEEDED_LATER)
    installed = (
        at for at, entry in enumerate(sys.path) if entry.endswith(("site-packages", "dist-packages"))
    )
    sys.path.insert(len(sys.path) if shadows else next(installed, len(sys.path)), str(root))

    find_in = machinery.FileFinder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_SourceLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )

    def is_project_folder(folder: str) -> bool:
        return user_code.path_of(os.path.join(os.path.abspath(folder), "__init__.py")) is not None

    def hook(folder: str) -> "machinery.FileFinder":
        if not is_project_folder(folder):
            raise ImportError
        return find_in(folder)  # type: ignore[return-value]

    sys.path_hooks.insert(0, hook)
    for folder in list(filter(is_project_folder, sys.path_importer_cache)):
        del sys.path_importer_cache[folder]
