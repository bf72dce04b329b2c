"""Follows names through a project's files, to all the code that some code can use or be affected by."""

import ast
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from proveout._worker.reuse import syntax
from proveout._worker.reuse.inputs import ProjectFiles
from proveout._worker.reuse.modules import Module, Piece, Role, experiment_call, only_forwards
from proveout._worker.reuse.names import Chain, Import
from proveout._worker.reuse.syntax import Function, dotted

_T = TypeVar("_T")


class Codebase:
    """A project's Python files, and how the names in one lead to the code in another."""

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


class Reach:
    """Answers what pieces of code use, change and are changed by. It remembers each answer."""

    def __init__(self, codebase: Codebase) -> None:
        self.codebase = codebase
        self._needs: dict[Piece, frozenset[Piece]] = {}
        # For the code that side effects can run: who uses each piece, and who changes it. None is a library.
        self._users: dict[Piece, set[Piece]] = defaultdict(set)
        self._changers: dict[Piece | None, set[Piece]] = defaultdict(set)
        self._explored: set[Piece] = set()
        self._actors: dict[Module, set[Piece]] = {}
        self._stores: dict[Piece, frozenset[Piece]] = {}
        self._whole: dict[frozenset[Module], set[Piece]] = {}
        self._runs: dict[Module, list[Module]] = {}

    def used(self, roots: Iterable[Piece]) -> set[Piece]:
        """The roots, and all that they name, however indirectly."""
        return _closure(roots, self._needed_by)

    def affecting(
        self, home: Module, roots: Iterable[Piece], extra: Callable[[Module], Iterable[Piece]] | None = None
    ) -> set[Piece]:
        """What the roots use, with the side effects of the modules that are imported along with them.

        `extra` gives more of each module that this code imports.
        """
        found: set[Piece] = set()
        new = set(roots)
        imported: set[Module] = {home}
        while True:
            new = _closure(new, self._needed_by, found) - found
            found |= new
            more = {module for piece in new for module in (piece.module, *self.imports_of(piece))} - imported
            imported |= more
            running = _closure(imported, self._run_by)
            new = {piece for module in running for piece in module.pieces if piece.role is Role.EFFECT}
            if actors := set().union(*map(self._actors_in, running)) - found:
                new |= actors & self._changing(found)
            if extra:
                new.update(*map(extra, more))
            if new <= found:
                return found

    def unused_with_effects(self, module: Module, declarations: Iterable[Piece]) -> list[Piece]:
        """Calls and imports whose names no declaration uses. They can only be there for their effects."""
        used = self.used(piece for declared in declarations for piece in (declared, *declared.arguments))
        return [
            piece
            for piece in module.statements
            if piece not in used and (piece.names.acts or self._imports_unknown_code(piece))
        ]

    def eager(self, module: Module) -> set[Module]:
        """The module, and those that importing it runs."""
        return _closure([module], self._run_by)

    def _run_by(self, module: Module) -> list[Module]:
        if module not in self._runs:
            imports = (imported for alias, group in module.aliases.items() if alias for imported in group)
            loaded = (other for imported in imports for other in self.codebase.loaded_by(module, imported))
            self._runs[module] = list({*self.codebase.packages_of(module), *loaded})
        return self._runs[module]

    def imports_of(self, piece: Piece) -> Iterator[Module]:
        for imported in piece.names.imports:
            yield from self.codebase.loaded_by(piece.module, imported)

    def is_code(self, statement: Piece, argument: Piece) -> bool:
        """Whether an argument that was taken out of a statement counts wherever the statement does."""
        call = experiment_call(statement.node)
        if argument.role is not Role.FORWARDED or not call or not isinstance(argument.node, ast.keyword):
            return argument.role is not Role.ASIDE
        factories = list(self._written(statement, filter(None, [dotted(call.func)])))
        return not factories or not all(only_forwards(f.node, argument.node.arg or "") for f in factories)

    def whole(self, modules: frozenset[Module]) -> set[Piece]:
        """All that can affect some modules, and those that they import, of which any part may be used."""
        if modules not in self._whole:
            statements = [piece for module in _closure(modules, self._run_by) for piece in module.statements]
            self._whole[modules] = self.affecting(next(iter(modules)), statements)
        return self._whole[modules]

    def lasting(self, pieces: Iterable[Piece]) -> set[Piece]:
        """The pieces whose values can change, and so can carry something from one attempt to the next."""
        return {
            piece
            for piece in pieces
            if piece.names.remembers
            or not piece.is_frozen
            or not piece.names.binds.isdisjoint(piece.module.changed_names)
        }

    def written_by(self, piece: Piece) -> frozenset[Piece]:
        """Where some code, or a function that it hands a value to, may store that value."""
        if piece not in self._stores:
            callees = (c for c in self.used([piece]) if isinstance(c.node, Function) and c.node.args.args)
            written = (self._written(code, code.names.writes) for code in (piece, *callees))
            self._stores[piece] = frozenset().union(*written)
        return self._stores[piece]

    def imports_written_by(self, piece: Piece) -> Iterator[Piece]:
        """The imports of the libraries in which some code stores a value, as in `lib.prompt = text`."""
        for chain in piece.names.writes:
            yield from (p for p in self.codebase.meaning(piece.module, chain) if p.is_import)

    def _needed_by(self, piece: Piece) -> frozenset[Piece]:
        if piece not in self._needs:
            module = piece.module
            found = set().union(*(self.codebase.meaning(module, chain) for chain in piece.names.uses))
            for imported in piece.names.imports:
                if not imported.alias:
                    found.update(self.codebase.imported_by(module, imported))
            if piece.names.introspects:
                found |= self.codebase.meaning(module, ())
            # Code that takes an experiment from another file takes its hooks too.
            found.update([a for other in found for a in other.arguments if self.is_code(other, a)])
            self._needs[piece] = frozenset(found)
        return self._needs[piece]

    def _actors_in(self, module: Module) -> set[Piece]:
        """A module's definitions that call something as it is imported, and so may change other values."""
        if module not in self._actors:
            # A declaration calls none of the functions that it is given.
            actors = {piece for piece in module.pieces if piece.names.acts and not piece.declares}
            pending = list(actors)
            while pending:
                if (piece := pending.pop()) not in self._explored:
                    self._explored.add(piece)
                    for needed in self._needed_by(piece):
                        self._users[needed].add(piece)
                        pending.append(needed)
                    for changed in self._changed_by(piece):
                        self._changers[changed].add(piece)
            self._actors[module] = actors
        return self._actors[module]

    def _changing(self, values: set[Piece]) -> set[Piece]:
        """The explored code that may change one of these values, or a library's state, when it runs."""
        # A value may be, or be a part of, one that its definition names.
        wholes = _closure((piece for piece in values if not piece.is_frozen), self._users_of)
        changers = (self._changers.get(value, ()) for value in (None, *values, *wholes))
        return _closure(set().union(*changers), self._users_of)

    def _users_of(self, piece: Piece) -> Iterable[Piece]:
        return self._users.get(piece, ())

    def _changed_by(self, piece: Piece) -> Iterator[Piece | None]:
        """The definitions whose values its own code may change, or None for a library's state."""
        names = piece.names
        if any(self._is_outside(piece.module, chain) for chain in names.writes):
            yield None
        yield from self._written(piece, names.writes)
        yield from (
            other for other in self._written(piece, names.drives | names.passes) if not other.is_frozen
        )

    def _written(self, piece: Piece, chains: Iterable[Chain]) -> Iterator[Piece]:
        for chain in chains:
            binders = [p for p in self.codebase.meaning(piece.module, chain) if not p.is_import]
            # What has no definition in the project belongs to the code that writes it.
            yield from binders or ([piece] if chain in piece.names.writes else [])

    def _is_outside(self, module: Module, chain: Chain) -> bool:
        binders = self.codebase.meaning(module, chain)
        return bool(binders) and all(binder.is_import for binder in binders)

    def _imports_unknown_code(self, piece: Piece) -> bool:
        return any(
            imported.alias
            and (imported.level or imported.loads[0] not in (*sys.stdlib_module_names, "proveout"))
            # A name that is taken from a module and never used is a leftover.
            and not (isinstance(piece.node, ast.ImportFrom) and self._names_a_value(piece))
            for imported in piece.names.imports
        )

    def _names_a_value(self, piece: Piece) -> bool:
        (imported,) = piece.names.imports
        loaded = self.codebase.loaded_by(piece.module, imported)
        return not loaded or imported.loads[-1] in loaded[-1].binders


def _closure(
    roots: Iterable[_T], needed_by: Callable[[_T], Iterable[_T]], known: Iterable[_T] = ()
) -> set[_T]:
    found = set(known)
    pending = list(roots)
    while pending:
        if (piece := pending.pop()) not in found:
            found.add(piece)
            pending += needed_by(piece)
    return found


def shared_objects(codebase: Codebase, one: Iterable[Piece], other: Iterable[Piece]) -> list[str]:
    """The module-level names that an eval and a function agent both use, and that either may change."""
    (used, changed), (used_too, changed_too) = _objects(codebase, one), _objects(codebase, other)
    shared = used & used_too & (changed | changed_too)
    return sorted({f"{name} in {piece.module.path}" for piece in shared for name in piece.names.binds})


def _objects(codebase: Codebase, pieces: Iterable[Piece]) -> tuple[set[Piece], set[Piece]]:
    used: set[Piece] = set()
    changed: set[Piece] = set()
    for piece in pieces:
        if isinstance(piece.node, Function | ast.ClassDef):
            names = piece.names
            for chain in names.uses | names.writes | names.drives:
                for value in codebase.meaning(piece.module, chain):
                    if isinstance(value.node, ast.Assign | ast.AnnAssign):
                        used.add(value)
                        if chain in names.writes or (
                            chain in names.drives and not syntax.is_frozen(value.node)
                        ):
                            changed.add(value)
    return used, changed
