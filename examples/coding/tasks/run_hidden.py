"""Runs test_hidden.py with unittest, and prints a JUnit report.

The agent's code never runs in this process, where it could patch the tests or write the report. It runs in
a child, and the tests get stand-ins for its modules. Only plain data and handles come back from there.
"""

import ast
import builtins
import ctypes
import importlib
import os
import sys
import types
import unittest
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

PR_SET_DUMPABLE = 4


def plain(value):
    """Turns a Counter into a dict, say. Raises TypeError for what is not data."""
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    for kind in (list, tuple, set):
        if isinstance(value, kind):
            return kind(map(plain, value))
    if value is None or isinstance(value, (str, bytes, int, float)):
        return value
    raise TypeError(f"A {type(value).__name__} cannot be sent between the tests and the code.")


# In the child.

held = {}


def described(value):
    held[id(value)] = value
    if isinstance(value, type) and issubclass(value, Exception):
        base = None if value.__module__ == "builtins" else described(value.__base__)
        return "exception", id(value), value.__name__, base
    try:
        return "data", plain(value)
    except TypeError:
        return "handle", id(value)


def serve(questions, answers):
    actions = {"import": importlib.import_module, "getattr": getattr, "call": lambda f, *a, **k: f(*a, **k)}

    def opened(kind, value):
        return held[value] if kind == "handle" else value

    for line in questions:
        action, arguments, keywords = ast.literal_eval(line)
        try:
            named = {name: opened(*one) for name, one in keywords.items()}
            answer = None, described(actions[action](*(opened(*one) for one in arguments), **named))
        except Exception as error:
            answer = described(type(error)), str(error)
        print(ascii(answer), file=answers, flush=True)


# In the tests' process.

exceptions = {}


class Handle:
    """An object that lives in the child. It has attributes, can be called, and equals only itself."""

    def __init__(self, number):
        self._number = number

    def __getattr__(self, name):
        return ask("getattr", self, name)

    def __call__(self, *arguments, **keywords):
        return ask("call", self, *arguments, **keywords)


def ask(action, /, *arguments, **keywords):
    def packed(value):
        return ("handle", value._number) if isinstance(value, Handle) else ("data", plain(value))

    question = (
        action,
        [packed(one) for one in arguments],
        {name: packed(one) for name, one in keywords.items()},
    )
    print(ascii(question), file=to_child, flush=True)
    if not (line := from_child.readline()):
        raise RuntimeError("The code under test ended its process.")
    error, value = ast.literal_eval(line)
    if error:
        raise exception_class(*error[1:])(value)
    if value[0] == "exception":
        return exception_class(*value[1:])
    return Handle(value[1]) if value[0] == "handle" else value[1]


def exception_class(number, name, base):
    if base is None:
        built_in = getattr(builtins, name, None)
        return built_in if isinstance(built_in, type) and issubclass(built_in, Exception) else Exception
    return exceptions.setdefault(number, type(name, (exception_class(*base[1:]),), {}))


class ImportFromChild:
    """It is asked last, so no file of the agent's can stand in for a standard module."""

    def find_spec(self, name, path, target=None):
        if PathFinder.find_spec(name.partition(".")[0], [os.getcwd()]):
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__getattr__ = ask("import", module.__name__).__getattr__


class Result(unittest.TextTestResult):
    def addSuccess(self, test):
        super().addSuccess(test)
        SubElement(report, "testcase", name=test.id().rpartition(".")[2])


def pipe():
    reading, writing = os.pipe()
    return open(reading), open(writing, "w")


# Keeps the child, which has the same user, out of this process's memory and output.
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
(questions, to_child), (from_child, answers) = pipe(), pipe()
if os.fork() == 0:
    to_child.close()
    from_child.close()
    os.dup2(2, 1)
    sys.path.append(os.getcwd())
    serve(questions, answers)
    sys.exit()
questions.close()
answers.close()

# The child runs nothing of the agent's until it is asked to, and by then the tests are gone.
path = Path(__file__).with_name("test_hidden.py")
code = compile(path.read_bytes(), path.name, "exec")
path.unlink()
sys.meta_path.append(ImportFromChild())
tests = types.ModuleType("test_hidden")
exec(code, vars(tests))

report = Element("testsuite")
result = unittest.TextTestRunner(resultclass=Result).run(
    unittest.defaultTestLoader.loadTestsFromModule(tests)
)
for tag, problems in (("failure", result.failures), ("error", result.errors)):
    for test, traceback in problems:
        case = SubElement(report, "testcase", name=test.id().rpartition(".")[2])
        unindented = (line for line in traceback.splitlines() if not line.startswith((" ", "Traceback")))
        SubElement(case, tag, message=next(unindented, ""))
print(tostring(report).decode())
sys.exit(not result.wasSuccessful())
