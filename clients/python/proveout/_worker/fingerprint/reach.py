"""All the code that some pieces of code can use, or be affected by."""

import ast
import sys
from collections.abc import Callable, Iterable, Iterator

from proveout._worker.fingerprint import effects
from proveout._worker.fingerprint.codebase import Codebase
from proveout._worker.fingerprint.declarations import experiment_call, only_forwards
from proveout._worker.fingerprint.modules import Module, Piece, Role
from proveout._worker.fingerprint.names import Chain
from proveout._worker.fingerprint.syntax import Function, dotted


class Reach:
    def __init__(self, codebase: Codebase) -> None:
        self.codebase = codebase
        self._needs: dict[Piece, frozenset[Piece]] = {}
        self._effects: dict[Module, dict[Piece | None, list[Piece]]] = {}
        self._holders: dict[Piece, frozenset[Piece]] = {}
        self._eager: dict[Module, set[Module]] = {}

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
        widened = {home}
        while True:
            found |= _closure(new, self._needed_by, found)
            imported = {module for piece in found for module in (piece.module, *self.imports_of(piece))}
            running = set().union(*map(self.eager, {home, *imported}))
            new = set()
            for effects_on in map(self._effects_of, running):
                new.update(*(effects_on.get(piece, ()) for piece in (None, *found)))
            if extra:
                new.update(piece for module in imported - widened for piece in extra(module))
                widened |= imported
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
        if module not in self._eager:
            found = [module, *self.codebase.packages_of(module)]
            for importer in found:
                for imported in (i for alias, group in importer.aliases.items() if alias for i in group):
                    found += (m for m in self.codebase.loaded_by(importer, imported) if m not in found)
            self._eager[module] = set(found)
        return self._eager[module]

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

    def holders(self, piece: Piece) -> frozenset[Piece]:
        """Where what is read while this code runs may be kept, for later calls to use without reading."""
        if piece not in self._holders:
            found = set(self._written(piece, piece.names.writes))
            # An object may cache on its own, as a template engine does.
            found.update(filter(_is_object, self._written(piece, piece.names.drives | piece.names.consults)))
            for callee in self.used([piece]):
                if isinstance(callee.node, Function) and callee.node.args.args:
                    found.update(self._written(callee, callee.names.writes))
            if piece.names.remembers or self._is_wrapped(piece):
                found.add(piece)
            self._holders[piece] = frozenset(found)
        return self._holders[piece]

    def holders_in(self, pieces: Iterable[Piece]) -> set[Piece]:
        """The holders of all the code here that can run during an attempt."""
        running = (piece for piece in pieces if isinstance(piece.node, Function | ast.ClassDef))
        return set().union(*map(self.holders, running))

    def hidden_imports(self, piece: Piece) -> Iterator[str]:
        """Starts of the names of modules that it may import, and that cannot be found from its source."""
        yield from piece.names.import_prefixes
        for imported in piece.names.imports:
            # It may be the project's all the same, in a folder that is put on sys.path later.
            is_found = imported.level or self.codebase.loaded_by(piece.module, imported)
            if not is_found and imported.loads[0] not in sys.stdlib_module_names:
                yield f"{imported.loads[0]}."

    def _is_wrapped(self, piece: Piece) -> bool:
        """Whether it is handed to something that may cache it, as in `load = cache(read)`."""
        if not isinstance(piece.node, Function | ast.ClassDef):
            return not piece.declares
        return any(
            (piece.node.name,) in other.names.passes
            and isinstance(other.node, ast.Assign)
            and not other.declares
            for other in piece.module.statements
        )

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

    def _effects_of(self, module: Module) -> dict[Piece | None, list[Piece]]:
        """For each definition, the module's code that may change its value. None stands for all."""
        if module not in self._effects:
            found: dict[Piece | None, list[Piece]] = {}
            for piece in module.pieces:
                changed: Iterable[Piece | None] = ()
                if piece.role is Role.EFFECT:
                    changed = [None]
                # A declaration calls none of the functions that it is given.
                elif piece.names.acts and not piece.declares:
                    changed = self._changed_by(piece)
                for other in changed:
                    found.setdefault(other, []).append(piece)
            self._effects[module] = found
        return self._effects[module]

    def _changed_by(self, actor: Piece) -> Iterable[Piece | None]:
        """The definitions whose values may change when this runs, or None for a library's state."""
        changed: set[Piece] = set()
        for piece in self.used([actor]):
            names = piece.names
            if any(self._is_outside(piece.module, chain) for chain in names.writes):
                return [None]
            changed.update(self._written(piece, names.writes))
            touched = self._written(piece, names.drives | names.passes)
            changed.update(other for other in touched if not effects.is_frozen(other.node))
        # A value may be, or be a part of, one that its definition names.
        return changed | {piece for piece in self.used(changed) if not effects.is_frozen(piece.node)}

    def _written(self, piece: Piece, chains: Iterable[Chain]) -> Iterator[Piece]:
        for chain in chains:
            binders = [p for p in self.codebase.meaning(piece.module, chain) if not _is_import(p)]
            # What has no definition in the project belongs to the code that writes it.
            yield from binders or ([piece] if chain in piece.names.writes else [])

    def _is_outside(self, module: Module, chain: Chain) -> bool:
        binders = self.codebase.meaning(module, chain)
        return bool(binders) and all(map(_is_import, binders))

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


def _is_import(piece: Piece) -> bool:
    return isinstance(piece.node, ast.Import | ast.ImportFrom)


def _is_object(piece: Piece) -> bool:
    is_plain = isinstance(piece.node, Function | ast.ClassDef) or effects.is_frozen(piece.node)
    return not is_plain and piece.names.binds.isdisjoint(piece.module.containers)


def _closure(
    roots: Iterable[Piece], needed_by: Callable[[Piece], frozenset[Piece]], known: Iterable[Piece] = ()
) -> set[Piece]:
    found = set(known)
    pending = list(roots)
    while pending:
        if (piece := pending.pop()) not in found:
            found.add(piece)
            pending += needed_by(piece)
    return found
