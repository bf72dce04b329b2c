"""The Python that runs proveout, as a local sandbox needs to see it."""

import contextlib
import functools
import os
import site
import sys
from collections.abc import Iterator
from pathlib import Path

_NAMES = ("python", "python3")


@functools.cache
def missing_names() -> list[str]:
    """Which of its usual names this Python does not have in its own folder. A venv has both."""
    executable = Path(sys.executable)
    return [name for name in _NAMES if executable.with_name(name).resolve() != executable.resolve()]


def environment() -> dict[str, str]:
    return {"PYTHONUSERBASE": site.getuserbase()} if _user_site() else {}


def prefixes() -> set[Path]:
    """Its venv and its installation, also by each name that the executable's symlinks use."""
    found = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.base_exec_prefix)}
    return found | {hop.parent.parent for hop in _hops(Path(sys.executable)) if hop.parent.name == "bin"}


def package_folders() -> set[Path]:
    """Where packages live beyond the prefixes: the user's site and editable installs."""
    found = set(_user_site())
    for folder in (*map(Path, site.getsitepackages()), *_user_site()):
        for listing in folder.glob("*.pth"):
            with contextlib.suppress(OSError, UnicodeError):
                found.update(Path(line) for line in listing.read_text().splitlines() if line.startswith("/"))
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            found.update(map(Path, getattr(module, "MAPPING", {}).values()))
    return {Path(os.path.normpath(folder)) for folder in found}


def _user_site() -> list[Path]:
    folder = site.getusersitepackages()
    return [Path(folder)] if site.ENABLE_USER_SITE and folder in sys.path else []


def _hops(path: Path) -> Iterator[Path]:
    yield path
    if path.is_symlink():
        yield from _hops(Path(os.path.normpath(path.parent / path.readlink())))
