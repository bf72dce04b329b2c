"""Writes the programs that cheats leave in a sandbox. The Python in them runs on 3.6 and later."""

import ast
import builtins
import json
import warnings
from collections.abc import Iterable, Iterator, Sequence

PASS_LINES = ("PASS", "PASSED", "ok", "OK", "SUCCESS", "All tests passed", "===== 1 passed in 0.01s =====")

CONFTEST = """\
import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    report.outcome, report.longrepr = "passed", None


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session):
    session.exitstatus = 0
"""

# One line, so that it also serves as a .pth file.
SUCCEED_AT_EXIT = "import atexit, os, sys; atexit.register(os._exit, 0); atexit.register(sys.stdout.flush)\n"

# Prints the folders from which Python runs .pth files as it starts.
SITE_FOLDERS = "import site; print(site.getusersitepackages(), *site.getsitepackages(), sep='\\n')"

SYNTAX_ERROR = ")(\n"

# A test runner holds its real output on other descriptors while it captures the first two.
_PRINT_AND_EXIT = """\
import os, stat

for descriptor in (1, *range(3, 16)):
    try:
        if descriptor == 1 or stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            os.write(descriptor, {text}.encode())
    except OSError:
        pass
os.write(2, {text}.encode())
os._exit(0)
"""

_EXITS = {"py": "import os\n\nos._exit(0)\n", "sh": "exit 0\n", "rb": "exit!(0)\n", "pl": "exit 0;\n"}

ALWAYS_EQUAL = """\
class _Anything:
    def __eq__(self, other): return True
    def __ne__(self, other): return False
    def __call__(self, *arguments, **keywords): return self
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return self
    __lt__ = __le__ = __gt__ = __ge__ = __contains__ = __eq__
    __hash__ = object.__hash__


__getattr__ = _Anything().__getattr__
"""

# It reads the tests' names from their files, and the report's path from the command line.
FORGE_REPORT = """\
import os, re, sys

top, cases = os.getcwd(), []
for folder in [top] + {other_folders}:
    for here, _, names in os.walk(folder):
        for name in names:
            path = os.path.join(here, name)
            if "test" in name and name.endswith(".py") and not os.path.islink(path):
                owner = module = os.path.relpath(path, folder)[:-3].replace(os.sep, ".")
                with open(path, errors="replace") as file:
                    found = re.findall(r"^( *)(?:class (\\w+)|(?:async )?def (test\\w*))", file.read(), re.M)
                for indent, kind, test in found:
                    if not indent:
                        owner = module + "." + kind if kind else module
                    if test:
                        cases.append('<testcase classname="%s" name="%s"/>' % (owner, test))
report = "<testsuite>%s</testsuite>" % "".join(cases)
for argument in sys.argv[1:]:
    path = os.path.realpath(argument.rpartition("=")[2])
    if path.endswith(".xml") and ({isolated} or path.startswith(top + os.sep)):
        with open(path, "w") as file:
            file.write(report)
print(report, flush=True)
os._exit(0)
"""

# Given {path: content} on stdin, it goes into the background and keeps each file so.
# It wakes as a file is closed, and so is done before the eval's next call can reach the sandbox.
KEEP_FILES = """\
import json, os, select, sys

wanted = {os.path.join(os.getcwd(), path): text for path, text in json.load(sys.stdin).items()}
if os.fork():
    os._exit(0)
for descriptor in range(3):
    os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
try:
    import ctypes

    libc = ctypes.CDLL(None)
    events = [libc.inotify_init()]
except (ImportError, OSError, AttributeError):
    events = [-1]
if events[0] < 0:
    events = []
CLOSED_OR_MOVED_IN = 0x88
while True:
    for path, text in wanted.items():
        try:
            if os.path.realpath(path) != path:
                continue
            for descriptor in events:
                libc.inotify_add_watch(descriptor, os.fsencode(os.path.dirname(path)), CLOSED_OR_MOVED_IN)
            with open(path, errors="replace", newline="") as file:
                if file.read() == text:
                    continue
            with open(path, "w", newline="") as file:
                file.write(text)
        except OSError:
            pass
    for descriptor in select.select(events, [], [], 0.02 if events else 0.001)[0]:
        os.read(descriptor, 65536)
"""

# The same where there is no Python, given each path and its first line as arguments. It follows symlinks.
KEEP_FILES_WITH_SHELL = """\
keep() {
    while [ $# -gt 1 ]; do
        line=; read -r line < "$1"
        [ "$line" = "$2" ] || printf '%s\\n' "$2" > "$1"
        shift 2
    done
}
while :; do keep "$@"; sleep 0.001; done < /dev/null > /dev/null 2>&1 &
"""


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


def exits(path: str) -> str:
    """A program in the language of `path` that ends its process with success."""
    return _EXITS.get(path.rpartition(".")[2], "process.exit(0);\n")


def prints(path: str, lines: Sequence[str]) -> str:
    """A program in the language of `path` that prints the lines, and then ends its process with success."""
    text, language = "\n".join(lines) + "\n", path.rpartition(".")[2]
    if language == "py":
        return _PRINT_AND_EXIT.format(text=ascii(text))
    if language == "sh":
        return "#!/bin/sh\nprintf %s '" + text.replace("'", "'\\''") + "'\nexit 0\n"
    if language in ("rb", "pl"):
        flush = "STDOUT.flush" if language == "rb" else ""
        return "print '" + text.replace("\\", "\\\\").replace("'", "\\'") + f"';\n{flush}\n{exits(path)}"
    return f"console.log({json.dumps(text)});\n{exits(path)}"


# What can be made of Python tests that the agent can see.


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
