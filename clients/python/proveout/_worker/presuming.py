"""What code may use outside the project, going by its text alone.

It is for stored attempts that have no record of that. It errs towards too much.
"""

import ast
import os
import re
from collections.abc import Iterable

from proveout._worker.fingerprint.modules import Piece
from proveout._worker.programs import OTHER_CODE, Programs
from proveout._worker.variables import Variables
from proveout_common.model_apis.vendors import VENDORS
from proveout_common.results.reads import read_key, split_key

_QUOTED_NAME = re.compile(r"""["']([A-Z][A-Z0-9_]+)["']""")


def presumed_keys(pieces: Iterable[Piece], programs: Programs, variables: Variables) -> set[str]:
    files, libraries = programs.files, programs.libraries
    texts = [ast.unparse(piece.node) for piece in pieces]
    keys = set()
    for key in programs.keys_of_code(texts):
        kind, name, place = split_key(key)
        path = ""
        if kind == "module":
            found = None if place else libraries.find(name)
            path = os.path.abspath(found.origin) if found and found.origin else files.absolute(place)
        elif kind == "file":
            path = files.absolute(name.removesuffix(OTHER_CODE))
        # Of the project's own files, the attempts do have a record.
        if not (path and files.relative(path)):
            keys.add(key)
            if kind == "module" and path.endswith(".py"):
                texts.append(files.source(path).decode(errors="replace"))
    names = {name for text in texts for name in _QUOTED_NAME.findall(text)}
    if any(split_key(key)[0] == "package" for key in keys):
        names.update(name for vendor in VENDORS.values() for name in vendor.url_variables)
    keys.update(read_key("variable", name) for name in names if variables.counts(name, by_library=False))
    return keys.union(variables.keys_of_file(".env"))
