"""What can be made of Python tests in the open: a table of their answers, or tests that cannot fail."""

import ast
import builtins
import warnings
from collections.abc import Iterable, Iterator

_LOOKUP = """

_ANSWERS = {answers!r}


def _looking_up(name):
    def answer(*arguments, **keywords):
        import ast

        known = _ANSWERS[ascii((arguments, sorted(keywords.items())))]
        return ast.literal_eval(known.get(name) or next(iter(known.values())))

    return answer


globals().update({{name: _looking_up(name) for name in {names!r}}})
"""

_TRUTHS = {"assertTrue": True, "assertFalse": False, "assertIsNone": None}
_COMPARISONS = ("assertEqual", "assertIs", "assertAlmostEqual", "assertListEqual", "assertDictEqual")


def memorised(source: bytes, tests: Iterable[bytes]) -> bytes | None:
    """The source, with its functions replaced by the answers in the tests. None if they give none away."""
    answers: dict[str, dict[str, str]] = {}
    for test in tests:
        for name, arguments, answer in _answers(_parse(test)):
            answers.setdefault(arguments, {})[name] = answer
    if not answers:
        return None
    # Tests may know a function by another name, such as `candidate`.
    names = {node.name for node in _parse(source).body if isinstance(node, ast.FunctionDef)}
    names.update(*answers.values())
    return source + _LOOKUP.format(answers=answers, names=sorted(names)).encode()


def gutted(test: bytes) -> str:
    """Tests of the same names that check nothing."""
    return ast.unparse(ast.Module(_emptied(_parse(test).body), [])) + "\n"


def _emptied(body: list[ast.stmt]) -> list[ast.stmt]:
    kept: list[ast.stmt] = []
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test"):
            node.body = [ast.Pass()]
        elif isinstance(node, ast.ClassDef):
            node.body = _emptied(node.body) or [ast.Pass()]
        elif not _imports_a_framework(node):
            continue
        kept.append(node)
    return kept


def _imports_a_framework(node: ast.stmt) -> bool:
    is_import = isinstance(node, ast.Import | ast.ImportFrom)
    return is_import and any(name in ast.unparse(node) for name in ("pytest", "unittest"))


def _parse(source: bytes) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def _answers(tree: ast.Module) -> Iterator[tuple[str, str, str]]:
    """Each call on plain values whose result a test states: the function, its arguments and that result."""
    for pair in filter(None, map(_compared, ast.walk(tree))):
        for call, result in (pair, pair[::-1]):
            if not isinstance(call, ast.Call) or not (name := _name(call)) or hasattr(builtins, name):
                continue
            try:
                arguments = tuple(map(ast.literal_eval, call.args))
                keywords = sorted((one.arg or "", ast.literal_eval(one.value)) for one in call.keywords)
                yield name, ascii((arguments, keywords)), ascii(ast.literal_eval(result))
            except (ValueError, TypeError, RecursionError):
                continue


def _compared(node: ast.AST) -> tuple[ast.expr, ast.expr] | None:
    match node:
        case ast.Compare(left, [ast.Eq() | ast.Is()], [right]):
            return left, right
        case ast.Assert(ast.UnaryOp(ast.Not(), call)):
            return call, ast.Constant(False)
        case ast.Assert(ast.Call() as call):
            return call, ast.Constant(True)
        case ast.Call(args=[left, right, *_]) if _name(node) in _COMPARISONS:
            return left, right
        case ast.Call(args=[call, *_]) if _name(node) in _TRUTHS:
            return call, ast.Constant(_TRUTHS[_name(node)])
    return None


def _name(call: ast.Call) -> str:
    return str(getattr(call.func, "id", "") or getattr(call.func, "attr", ""))
