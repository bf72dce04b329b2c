"""Makes the project's modules importable, without letting them stand in for the worker's own."""

import sys
from pathlib import Path

# Packages that the worker imports only when it needs them.
_NEEDED_LATER = ("attr", "attrs", "idna", "jsonschema", "polyleven", "referencing", "regex", "rpds", "yaml")


def put_on_path(root: Path) -> None:
    """After the standard library and, if that is safe, before installed packages."""
    shadows = any((root / f"{name}.py").exists() or (root / name).is_dir() for name in _NEEDED_LATER)
    installed = (
        at for at, entry in enumerate(sys.path) if entry.endswith(("site-packages", "dist-packages"))
    )
    sys.path.insert(len(sys.path) if shadows else next(installed, len(sys.path)), str(root))
