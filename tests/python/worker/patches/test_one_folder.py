"""Only the worker's patches/ changes the interpreter, and its docstring lists all that it changes."""

import ast
import json
import re
import sys
from pathlib import Path

import pytest

from proveout._worker import patches

ROOT = Path(__file__).resolve().parents[4]
PATCHES = Path(patches.__path__[0])

# Using one of these is a patch, whatever it is reached through.
HOOKS = {
    *("addaudithook", "monitoring", "setprofile", "settrace", "f_trace", "pythonapi"),
    *("set_asyncgen_hooks", "set_default_executor", "set_event_loop_policy", "set_task_factory"),
}
REGISTRIES = {"gc.callbacks", "sys.meta_path", "sys.path_hooks"}


def patches_in(source):
    """The lines that install a hook, or set an attribute of what was imported from the standard library."""
    nodes = list(ast.walk(ast.parse(source)))
    standard = {
        alias.asname or alias.name.partition(".")[0]
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
        if (getattr(node, "module", None) or alias.name).partition(".")[0] in sys.stdlib_module_names
    }

    def is_standard(node):
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and node.id in standard

    def is_patch(node):
        match node:
            case ast.Attribute(attr=name) | ast.alias(name=name) if name in HOOKS:
                return True
            case ast.Attribute(ctx=ast.Store() | ast.Del(), value=owner):
                return is_standard(owner)
            case ast.Call(func=ast.Name(id="setattr" | "delattr"), args=[owner, *_]):
                return is_standard(owner)
            case ast.Call(func=ast.Attribute(value=owner, attr="append" | "extend" | "insert")):
                return ast.unparse(owner) in REGISTRIES
        return False

    return sorted({node.lineno for node in nodes if is_patch(node)})


@pytest.mark.parametrize(
    "source",
    [
        "import os; os._exit = print",
        "import threading as t; t.Thread.start = print",
        "from concurrent.futures import Future; Future.__init__ = print",
        "import os; setattr(os, 'stat', print)",
        "import sys; sys.stdout, other = None, None",
        "import sys; sys.addaudithook(print)",
        "from sys import settrace",
        "import sys; sys.meta_path.insert(0, None)",
        "import gc; gc.callbacks.append(print)",
        "loop.set_task_factory(print)",
    ],
)
def test_a_patch_is_recognised(source):
    assert patches_in(source) == [1]


@pytest.mark.slow
def test_no_source_outside_the_folder_patches_the_interpreter():
    files = [*ROOT.glob("clients/python/proveout/**/*.py"), *ROOT.glob("services/*/proveout_*/**/*.py")]
    found = {file: lines for file in files if (lines := patches_in(file.read_text("utf-8")))}
    assert PATCHES / "containment.py" in found
    # The command line opens the standard streams that it was started without, and replaces none.
    assert len(found.pop(ROOT / "clients/python/proveout/_cli/main.py")) == 1
    assert {file: lines for file, lines in found.items() if not file.is_relative_to(PATCHES)} == {}


def test_the_folder_imports_nothing_else_of_proveouts_but_its_translations():
    imported = {
        node.module
        for file in PATCHES.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("proveout")
    }
    assert [
        name for name in imported if not name.startswith((patches.__name__, "proveout_common.text"))
    ] == []


SURVEY = """
import json, os, sys, types
from multiprocessing.pool import ThreadPool
from proveout import evaluation

def home(value):
    value = getattr(value, "fget", None) or getattr(value, "__func__", value)
    if isinstance(value, types.FunctionType):
        return value.__code__.co_filename
    return getattr(sys.modules.get(type(value).__module__), "__file__", "")

@evaluation
def survey(t):
    ThreadPool(1).close()
    standard = [name for name in sys.modules.copy() if name.partition(".")[0] in sys.stdlib_module_names]
    modules = [sys.modules[name] for name in standard]
    classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]
    found = {
        f"{owner.__name__} {name}": file
        for owner in modules + classes
        for name, value in vars(owner).copy().items()
        if callable(value) or isinstance(value, property)
        if (file := home(value)).startswith(OURS)
    }
    stock = [os.stat.__wrapped__, os.lstat.__wrapped__, os.access.__wrapped__]
    unwatched = [
        f"{owner.__name__} {name}"
        for owner in modules + classes
        for name, value in vars(owner).copy().items()
        if owner.__name__ != "posix" and any(getattr(value, "__func__", value) is one for one in stock)
    ]
    with open("found.json", "w") as file:
        json.dump(found, file)
    assert unwatched == []
    assert found
"""


def test_all_that_a_running_worker_has_replaced_is_from_the_folder_and_in_its_list(project):
    project.write("evals/e.py", f"OURS = {str(PATCHES.parents[1])!r}\n{SURVEY}")
    project.write("experiments/x.py", "from proveout import Experiment\nexperiment = Experiment(agent=str)")
    attempt = project.run().attempt("e/survey")
    assert attempt["verdict"] == "passed", (attempt["error"], attempt["failed_check"])
    found = json.loads((project.root / "found.json").read_text())
    assert {"os stat", "Thread start", "ThreadPool imap", "BaseProcess exitcode"} <= found.keys()
    assert {Path(file).parent for file in found.values()} == {PATCHES}
    listed = set(re.findall(r"\w+", patches.__doc__))
    assert [name for name in found if name.split()[1] not in listed] == []
