"""Reads single statements: their text for a digest, and whether they have side effects.

The lists say what well-known names are taken to do. A name that is in none is taken to do anything.
"""

import ast
import functools
import inspect
from collections.abc import Iterable

_UNUSED_FIELDS = frozenset({"ctx", "kind", "type_comment", "simple"})

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
# Where a node starts and ends, as line and column.
Span = tuple[tuple[int, int], tuple[int, int]]
Function = ast.FunctionDef | ast.AsyncFunctionDef

_DISPLAYS = ast.List | ast.Dict | ast.Set | ast.ListComp | ast.DictComp | ast.SetComp


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Arguments of Experiment that count by their value, or not at all.
EXPERIMENT_VALUES = _names(
    "model flags runs evals timeout budget attempt_budget early_exit strict max_concurrency reporters "
    "description max_requests max_tokens"
)

# Methods that change their object.
MUTATORS = _names(
    "add append appendleft clear discard extend insert pop popitem remove reverse setdefault sort update "
    "__setitem__ __setattr__ put put_nowait set set_result seed chdir putenv"
)

# Methods that leave their object as it was.
READERS = _names("copy count format get index items join keys values")

# Functions that change neither their arguments nor anything else.
PURE = _names(
    "abs all any bool dict enumerate float frozenset int isinstance len list max min range repr reversed "
    "round set sorted str sum tuple zip Path TypeVar"
)

# Functions and attributes whose value cannot be changed.
FROZEN = _names(
    "Path abspath bool compile decode dedent dirname float format frozenset getenv int join joinpath len "
    "lower parent parents read read_bytes read_text resolve str strip upper with_name with_suffix __file__ "
    "getLogger field Field"
)

# Functions whose value is a new list, dict or set.
CONTAINERS = _names(
    "Counter OrderedDict defaultdict deque dict list load load_cases loads safe_load set sorted"
)

# Decorators that neither remember results nor register what they decorate.
PLAIN_DECORATORS = _names(
    "abstractmethod agent asynccontextmanager classmethod contextmanager dataclass evaluation final overload "
    "override property setter staticmethod wraps"
)

# Decorators that remember results, and do nothing else.
CACHES = _names("cache cached_property lru_cache")

# Base classes that do not register their subclasses.
PLAIN_BASES = _names("ABC BaseModel Enum Exception Generic NamedTuple Protocol StrEnum TypedDict object")

# Ways to reach a module's names without writing them.
INTROSPECTION = _names("eval exec globals")

# Ways to import a module by its name.
IMPORTS_BY_NAME = _names("__import__ import_module")


def canonical(root: ast.AST) -> str:
    """Code as text that comments, formatting and the version of Python do not change.

    Unlike ast.dump, it leaves out empty fields, which is how newer versions' fields look in older code.
    """
    words: list[str] = []
    pending: list[object] = [root]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            words.append(item)
        elif isinstance(item, ast.Constant):
            words.append(hex(item.value) if type(item.value) is int else ascii(item.value))
        elif isinstance(item, ast.AST):
            words.append(f"{type(item).__name__}(")
            pending.append(")")
            for name in _fields(item._fields):
                if (value := getattr(item, name, None)) is not None and value != []:
                    pending += (_joined(value) if isinstance(item, ast.JoinedStr) else value, f"{name}=")
        elif isinstance(item, list):
            words.append("[")
            pending += ("]", *reversed(item))
        else:
            words.append(str(item))
    return " ".join(words)


@functools.cache
def _fields(names: tuple[str, ...]) -> list[str]:
    return sorted(set(names) - _UNUSED_FIELDS)


def _joined(values: Iterable[ast.expr]) -> list[ast.expr]:
    """Joins an f-string's runs of text, which versions of Python split differently."""
    joined: list[ast.expr] = []
    for value in values:
        if not isinstance(value, ast.Constant):
            joined.append(value)
        elif joined and isinstance(joined[-1], ast.Constant):
            joined[-1] = ast.Constant(f"{joined[-1].value!s}{value.value!s}")
        elif value.value:
            joined.append(value)
    return joined


def tidy_docstring(node: Function | ast.ClassDef) -> None:
    """Undoes what formatters do to a docstring. Its words still count, since a tool's is a prompt."""
    if (text := ast.get_docstring(node, clean=False)) is not None:
        tidy = "\n".join(line.rstrip() for line in inspect.cleandoc(text).strip().split("\n"))
        node.body[0] = ast.copy_location(ast.Expr(ast.Constant(tidy)), node.body[0])


def dotted(node: ast.AST) -> tuple[str, ...]:
    """`a.b.c` as its three names, or () for any other expression."""
    names: list[str] = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return (node.id, *reversed(names)) if isinstance(node, ast.Name) else ()


def rooted(node: ast.AST) -> tuple[str, ...]:
    """The dotted name that an expression starts with: `a.b` for `a.b[0].c()`."""
    while not (names := dotted(node)):
        if isinstance(node, ast.Call):
            node = node.func
        elif isinstance(node, ast.Attribute | ast.Subscript | ast.Starred | ast.Await):
            node = node.value
        else:
            break
    return names


def last_name(node: ast.AST) -> str:
    """`c` for `c`, `a.b.c` and `a().c(1)`."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def containers(statements: Iterable[ast.stmt]) -> set[str]:
    """The names that a module binds to lists, dicts and sets of its own."""
    found: set[str] = set()
    for statement in statements:
        if isinstance(statement, ast.With):
            found |= containers(statement.body)
        elif isinstance(statement, ast.Assign | ast.AnnAssign) and (value := statement.value):
            is_new = isinstance(value, ast.Call) and last_name(value) in CONTAINERS
            if is_new or isinstance(value, _DISPLAYS):
                found.update(target.id for target in _targets(statement) if isinstance(target, ast.Name))
    return found


def filled(statement: ast.stmt, own: set[str]) -> set[str] | None:
    """Which of the module's own containers the statement changes. None if it has any other side effect."""
    if isinstance(statement, ast.ImportFrom):
        return None if statement.module == "__future__" or statement.names[0].name == "*" else set()
    if isinstance(statement, Function):
        return None if statement.name == "__getattr__" else set()
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Delete):
        stores = [part for target in _targets(statement) for part in _unpacked(target)]
        if list(map(dotted, stores)) == [("_",)]:
            return None
        return _within([store for store in stores if not isinstance(store, ast.Name)], own)
    if isinstance(statement, ast.Expr):
        return _filled_by(statement.value, own)
    if isinstance(statement, ast.For | ast.While | ast.With | ast.If | ast.Try):
        return _filled_by_block(statement, own)
    inert = ast.Import | ast.ClassDef | ast.Pass | ast.Break | ast.Continue | ast.Raise | ast.Assert
    return set() if isinstance(statement, inert) or type(statement).__name__ == "TypeAlias" else None


def _filled_by(value: ast.expr, own: set[str]) -> set[str] | None:
    if not isinstance(value, ast.Call):
        return None
    if last_name(value) == "shuffle":
        return _within(value.args[:1], own)
    if isinstance(value.func, ast.Attribute) and value.func.attr in MUTATORS:
        return _within([value.func.value], own)
    return None


def _filled_by_block(
    block: ast.For | ast.While | ast.With | ast.If | ast.Try, own: set[str]
) -> set[str] | None:
    inner = [
        child
        for part in ast.iter_child_nodes(block)
        for child in (part.body if isinstance(part, ast.ExceptHandler) else [part])
        if isinstance(child, ast.stmt)
    ]
    mine = own | containers(inner)
    # To change an item of a container is to change the container.
    items: set[str] = set()
    sources: set[str] = set()
    if isinstance(block, ast.For) and (sources := _loaded(block.iter) & own):
        items = {part.id for part in _unpacked(block.target) if isinstance(part, ast.Name)}
    found: set[str] = set()
    for statement in inner:
        if (names := filled(statement, mine | items)) is None:
            return None
        found |= names
    return (found & own) | (sources if found & items else set())


def temporaries(statement: ast.stmt, used: frozenset[str] = frozenset()) -> set[str]:
    """Names that a block surely binds before it uses them, so that their earlier values do not matter."""
    if isinstance(statement, ast.With):
        seen = used.union(*(_loaded(item.context_expr) for item in statement.items))
        targets = [item.optional_vars for item in statement.items if item.optional_vars]
    elif isinstance(statement, ast.For) and not statement.orelse:
        seen, targets = used | _loaded(statement.iter), [statement.target]
    elif isinstance(statement, ast.Assign):
        seen, targets = used | _loaded(statement.value), statement.targets
    else:
        return set()
    found = {part.id for target in targets for part in _unpacked(target) if isinstance(part, ast.Name)} - seen
    for inner in getattr(statement, "body", ()):
        found |= temporaries(inner, seen)
        seen |= _loaded(inner)
    return found


def is_report(statement: ast.stmt) -> bool:
    """Whether it only prints or asserts, so that the data that it looks at need not count."""
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Call) and dotted(statement.value.func) == ("print",)
    return isinstance(statement, ast.Assert)


def never_runs(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If) and isinstance(statement.test, ast.Compare) and not statement.orelse:
        return dotted(statement.test.left) == ("__name__",) and ast.unparse(statement.test).endswith(
            "== '__main__'"
        )
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def is_frozen(node: ast.AST) -> bool:
    """Whether what a statement binds, or an expression gives, cannot be changed in place."""
    if isinstance(node, Function):
        known = PLAIN_DECORATORS | CACHES
        return all(last_name(decorator) in known for decorator in node.decorator_list)
    if isinstance(node, ast.ClassDef):
        values = (part for part in node.body if isinstance(part, ast.Assign | ast.AnnAssign))
        return not node.keywords and "cls" not in _loaded(node) and all(map(is_frozen, values))
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return node.value is None or is_frozen(node.value)
    if isinstance(node, ast.With):
        return all(map(is_frozen, node.body))
    if isinstance(node, ast.Tuple):
        return all(map(is_frozen, node.elts))
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, ast.Div) or is_frozen(
            node.left if isinstance(node.op, ast.Mult) else node.right
        )
    if isinstance(node, ast.Subscript):
        return last_name(node.value) in ("parents", "environ")
    plain = ast.Constant | ast.JoinedStr | ast.UnaryOp | ast.Lambda | ast.Import | ast.ImportFrom
    return isinstance(node, plain) or last_name(node) in FROZEN


def _targets(statement: ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Delete) -> list[ast.expr]:
    return statement.targets if isinstance(statement, ast.Assign | ast.Delete) else [statement.target]


def _unpacked(target: ast.expr) -> list[ast.expr]:
    if isinstance(target, ast.Tuple | ast.List):
        return [part for element in target.elts for part in _unpacked(element)]
    return _unpacked(target.value) if isinstance(target, ast.Starred) else [target]


def _within(changed: Iterable[ast.expr], own: set[str]) -> set[str] | None:
    names = {(*rooted(target), "")[0] for target in changed}
    return names if names <= own else None


def _loaded(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
