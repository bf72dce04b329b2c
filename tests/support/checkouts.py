"""A user's project, loaded in this process as a new worker would load it."""

import contextlib
import contextvars
import importlib
import os
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from proveout._formats.cases.loading import set_root
from proveout._worker.loading.discovery import discover
from proveout._worker.patches import audit
from proveout._worker.patches.imports import follow_imports
from proveout._worker.reuse.reads import ReadTracker
from proveout_common.rpc.faults import Fault
from proveout_protos.worker_pb2 import Describe, Selection

IMPORTS = "from proveout import Experiment, agent, evaluation, load_cases\n"


class Checkout:
    def __init__(self, root):
        self.root = root

    def write(self, files):
        """The first line of a Python file holds proveout's imports, unless its name starts with _."""
        for path, content in files.items():
            file = self.root / path
            file.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                imports = IMPORTS if path.endswith(".py") and not file.name.startswith("_") else ""
                content = (imports + textwrap.dedent(content).lstrip("\n")).encode()
            file.write_bytes(content)
        return self

    def edit(self, path, old, new):
        file = self.root / path
        text = file.read_text() if file.exists() else ""
        assert old in text
        file.write_text(text.replace(old, new) if old else text + new)

    @contextlib.contextmanager
    def worker(self, reporters=(), **selection):
        path, environ, modules = list(sys.path), dict(os.environ), set(sys.modules)
        importlib.invalidate_caches()
        tracker = ReadTracker(self.root)
        try:
            with contextlib.chdir(self.root):
                describe = Describe(selection=Selection(**selection), reporters=reporters)
                yield Worker(discover(self.root, describe, tracker), tracker)
        finally:
            audit.listen(None)
            follow_imports(None)
            set_root(None)
            for name in set(sys.modules) - modules:
                places = getattr(sys.modules[name], "__dict__", {})
                if str(self.root) in str([places.get("__file__"), places.get("__path__")]):
                    del sys.modules[name]
            sys.path[:] = path
            os.environ.clear()
            os.environ.update(environ)

    def load(self, **options):
        with self.worker(**options) as worker:
            return worker.project

    def ids(self, **selection):
        return [name for function in self.load(**selection).functions.values() for name in function.eval_ids]

    def error(self, **options):
        with pytest.raises(Fault) as raised:
            self.load(**options)
        error = raised.value.error
        assert "clients/python" not in str(error)
        return error

    def parts(self, **selection):
        """By eval id or experiment id, the digest of each part of its fingerprint."""
        catalog = self.load(**selection).catalog
        found = {experiment.id: dict(experiment.parts) for experiment in catalog.experiments}
        for function in catalog.functions:
            found[function.id] = dict(function.parts)
            for key, digest in zip(function.case_keys, function.case_digests, strict=True):
                found[f"{function.id}/{key}"] = {**function.parts, "case": digest}
        return found

    def changed_by(self, name, *edits):
        """The names of the parts of one fingerprint that some edits change."""
        before = self.parts()[name]
        for edit in edits:
            self.edit(*edit)
        after = self.parts()[name]
        return {part for part in before | after if before.get(part) != after.get(part)}


class Worker:
    def __init__(self, project, tracker):
        self.project, self.tracker = project, tracker

    def attempt(self, function, *case, experiment=""):
        """Runs a plain eval function, which is given the attempt's reads as `t`, and returns what it read."""
        context = contextvars.copy_context()
        reads = context.run(self.tracker.begin, experiment, function)
        self.call(context, self.project.functions[function].evaluation.function, reads, *case)
        return reads.drain()

    @staticmethod
    def call(context, function, *arguments):
        # In a thread of its own and through a frame of proveout's, as in a worker.
        with ThreadPoolExecutor() as pool:
            pool.submit(context.run, importlib.import_module("proveout").agent(function), *arguments).result()


def place(error):
    return f"{error.source.file}:{error.source.line}"
