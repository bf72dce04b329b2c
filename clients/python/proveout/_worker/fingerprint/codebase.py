"""A project's Python files, and how the names in one lead to the code in another."""

import os
import sys
from collections.abc import Iterator

from proveout._worker.fingerprint.modules import Module, Piece
from proveout._worker.fingerprint.names import Chain, Import
from proveout._worker.project_files import ProjectFiles


class Codebase:
    def __init__(self, files: ProjectFiles) -> None:
        self.files = files
        self._modules: dict[str, Module] = {}
        self._routes: dict[tuple[str, int, Chain], list[tuple[Module, Chain]]] = {}
        self._meanings: dict[tuple[Module, Chain], frozenset[Piece]] = {}

    def module(self, path: str) -> Module:
        if path not in self._modules:
            try:
                source = self.files.source(path)
            except OSError:
                source = b"unreadable()"
            self._modules.setdefault(path, Module(path, source))
        return self._modules[path]

    def packages_of(self, module: Module) -> list[Module]:
        folders = tuple(module.path.split("/")[:-1])
        paths = (path for path, _ in self._descend(self.files.root, folders))
        return [self.module(path) for path in paths if path.endswith("/__init__.py")]

    def loaded_by(self, importer: Module, imported: Import) -> list[Module]:
        """The project's modules that an import runs: the one that it names, and its packages."""
        return [module for module, _ in self._route(importer, imported.level, imported.loads)]

    def meaning(self, module: Module, chain: Chain) -> frozenset[Piece]:
        """The code that gives a dotted name its value, through any imports. The empty name is the module."""
        if (known := self._meanings.get((module, chain))) is not None:
            return known
        found: set[Piece] = set()
        seen = set()
        pending = [(module, chain)]
        while pending:
            if (step := pending.pop()) in seen:
                continue
            seen.add(step)
            here, name = step
            if not name:
                found.update(here.statements)
                pending += ((here, (alias,)) for alias in here.aliases if alias)
                continue
            found.update(here.binders.get(name[0], ()))
            for imported in here.aliases.get(name[0], ()):
                pending += self._lookups(here, imported, name[1:])
            for imported in here.aliases.get("*", ()):
                pending += self._lookups(here, imported, name if name != ("*",) else ())
        return self._meanings.setdefault((module, chain), frozenset(found))

    def imported_by(self, importer: Module, imported: Import) -> Iterator[Piece]:
        for module, rest in self._lookups(importer, imported, ()):
            yield from self.meaning(module, rest)

    def _lookups(self, importer: Module, imported: Import, rest: Chain) -> list[tuple[Module, Chain]]:
        """Where the rest of an imported name is looked up. `from a.b import c` looks for no `b.c` in `a`.

        So a name never gets longer, and a cycle of imports comes to an end.
        """
        chain = imported.target + rest
        route = self._route(importer, imported.level, chain)
        return [(module, name) for module, name in route if len(name) <= len(chain) - imported.depth]

    def _route(self, importer: Module, level: int, chain: Chain) -> list[tuple[Module, Chain]]:
        """Each module on the way along a dotted name, with what is left of the name there."""
        key = (os.path.dirname(importer.path) if level else "", level, chain)
        if key not in self._routes:
            self._routes[key] = [(self.module(path), rest) for path, rest in self._search(*key)]
        return self._routes[key]

    def _search(self, folder: str, level: int, chain: Chain) -> list[tuple[str, Chain]]:
        if level:
            package = os.path.normpath(os.path.join(self.files.root, folder, *[".."] * (level - 1)))
            own = self._file(os.path.join(package, "__init__.py"))
            return ([(own, chain)] if own else []) + self._descend(package, chain)
        inside = (entry for entry in map(os.path.abspath, sys.path) if self.files.relative(entry) is not None)
        routes = (self._descend(start, chain) for start in dict.fromkeys((self.files.root, *inside)))
        return next(filter(None, routes), [])

    def _descend(self, folder: str, chain: Chain) -> list[tuple[str, Chain]]:
        found = []
        for depth, name in enumerate(chain, 1):
            folder = os.path.join(folder, name)
            if package := self._file(os.path.join(folder, "__init__.py")):
                found.append((package, chain[depth:]))
            elif module := self._file(f"{folder}.py"):
                return [*found, (module, chain[depth:])]
            elif not os.path.isdir(folder):
                break
        return found

    def _file(self, path: str) -> str | None:
        return self.files.relative(path) if os.path.isfile(path) else None
