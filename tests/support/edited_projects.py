"""Projects whose replies are made of inputs of every kind, and edits to those inputs.

`python -m tests.support.edited_projects PROJECTS EDITS` says how often `run` ran more than it had to.
"""

import base64
import hashlib
import random
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.support.project import Project


class Input(NamedTuple):
    # `{n}` stands for its name and `{v}` for its value, in all of these.
    use: str
    # What the plan calls it.
    name: str
    # From the folder that holds the project. `package/NAME` is an installed package, and `$NAME` a variable.
    files: dict[str, str]
    # Goes at the top of the file that uses it.
    top: str = ""


RUN = "subprocess.check_output({}, text=True)"
KEEPS = """_loaded = {}
def get(key):
    if key not in _loaded:
        _loaded[key] = %s
    return _loaded[key]
"""
LATE = "import functools\n@functools.cache\ndef get():\n    import {n}_late\n    return {n}_late.V"
INPUTS = {
    "helper": Input("{n}.V", "module {n}", {"project/{n}.py": "V = '{v}'"}, "import {n}"),
    "plugin": Input("importlib.import_module(str('{n}')).V", "module {n}", {"project/{n}.py": "V = '{v}'"}),
    "beside": Input(
        "{n}.V",
        "module {n}.inner",
        {"src/{n}/__init__.py": "from .inner import *", "src/{n}/inner.py": "V = '{v}'"},
        "import {n}",
    ),
    "beside_late": Input(
        "{n}.get()",
        "module {n}_late",
        {"src/{n}.py": LATE, "src/{n}_late.py": "V = '{v}'"},
        "import {n}",
    ),
    "package": Input("{n}.V", "package {n}", {"package/{n}": "V = '{v}'"}, "import {n}"),
    "requirement": Input(
        "{n}.get()",
        "package {n}x",
        {"package/{n}": "def get():\n    import {n}x\n    return {n}x.V", "package/{n}x": "V = '{v}'"},
        "import {n}",
    ),
    "file": Input("Path('{n}.txt').read_text()", "file {n}.txt", {"project/{n}.txt": "{v}"}),
    "outside": Input(
        "{n}",
        "file ../prompts/{n}.txt",
        {"prompts/{n}.txt": "{v}"},
        "{n} = open('../prompts/{n}.txt').read()",
    ),
    "home": Input("(Path.home() / '.{n}').read_text()", "file ~/.{n}", {"home/.{n}": "{v}"}),
    "listing": Input("max(os.listdir('{n}'))", "file {n} (listing)", {"project/{n}/{v}": ""}),
    "threaded": Input(
        "ThreadPoolExecutor().submit(Path('{n}.txt').read_text).result()",
        "file {n}.txt",
        {"project/{n}.txt": "{v}"},
    ),
    "kept": Input(
        "{n}.get('{n}.txt')",
        "file {n}.txt",
        {"project/{n}.py": KEEPS % "open(key).read()", "project/{n}.txt": "{v}"},
        "import {n}",
    ),
    "kept_by_package": Input(
        "{n}.get('{n}.txt')",
        "file {n}.txt",
        {"package/{n}": KEEPS % "open(key).read()", "project/{n}.txt": "{v}"},
        "import {n}",
    ),
    "handed_to_package": Input(
        "{n}.box[0] if {n}.box else {n}.put(open('{n}.txt').read())",
        "file {n}.txt",
        {
            "package/{n}": "box = []\ndef put(text):\n    box.append(text)\n    return text",
            "project/{n}.txt": "{v}",
        },
        "import {n}",
    ),
    "variable": Input("os.environ['{n}']", "variable {n}", {"${n}": "{v}"}),
    "dotenv": Input("{n}", "variable {n}", {"dotenv/{n}": "{v}"}, "{n} = os.getenv('{n}')"),
    "iterated": Input("dict(os.environ)['{n}']", "variable {n}", {"dotenv/{n}": "{v}"}),
    "variable_of_package": Input(
        "{n}.get('{n}')",
        "variable {n}",
        {"package/{n}": "import os\n" + KEEPS % "os.getenv(key)", "${n}": "{v}"},
        "import {n}",
    ),
    "subprocess": Input(
        RUN.format("[sys.executable, '{n}.py']"),
        "module {n}_helper",
        {"project/{n}.py": "import {n}_helper; print({n}_helper.V)", "src/{n}_helper.py": "V = '{v}'"},
    ),
    "shell": Input(
        RUN.format("['sh', '{n}/main.sh']"),
        "file {n}/lib.sh",
        {"project/{n}/main.sh": '. "$(dirname "$0")/lib.sh"', "project/{n}/lib.sh": "echo {v}"},
    ),
}
IMPORTS = """\
import importlib, os, subprocess, sys, zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from proveout import Experiment, evaluation, load_cases
"""
# The score tells any two replies apart, where verdicts would agree half of the time.
GRADE = "t.score('reply', (n := zlib.crc32(text.encode())) / 2**32); assert n % 2"


class Machine:
    """A project, and all around it that its attempts may use."""

    def __init__(self, top: Path):
        self.top = top
        self.project = Project(top / "project")
        self.variables = {}
        self.dotenv = {"MY_API_KEY": "key-0123456789"}
        for folder in ("project", "home", "tmp", "src", "lib/site-packages"):
            (top / folder).mkdir(parents=True, exist_ok=True)

    def write(self, path, text):
        (self.top / path).parent.mkdir(parents=True, exist_ok=True)
        (self.top / path).write_text(text)

    def install(self, name, version, source):
        """As pip leaves it."""
        site = self.top / "lib/site-packages"
        for old in [*site.glob(f"{name}-*.dist-info"), *site.glob(name)]:
            shutil.rmtree(old)
        self.write(site / name / "__init__.py", source)
        digest = base64.urlsafe_b64encode(hashlib.sha256(source.encode()).digest()).decode().rstrip("=")
        info = site / f"{name}-{version}.dist-info"
        self.write(info / "METADATA", f"Name: {name}\nVersion: {version}\n")
        self.write(info / "RECORD", f"{name}/__init__.py,sha256={digest},{len(source)}\n")

    def set(self, kind, name, value, *, first=False):
        for path, text in INPUTS[kind].files.items():
            if not (first or "{v}" in path + text):
                continue
            path, text = (part.replace("{n}", name).replace("{v}", value) for part in (path, text))
            folder, _, rest = path.partition("/")
            if path.startswith("$"):
                self.variables[path[1:]] = text
            elif folder == "dotenv":
                self.dotenv[rest] = text
            elif folder == "package":
                self.install(rest, f"1.{int(value)}", text)
            else:
                self.write(path, text)

    def run(self, *args):
        self.write("project/.env", "".join(f"{name}={value}\n" for name, value in self.dotenv.items()))
        places = {"HOME": f"{self.top}/home", "TMPDIR": f"{self.top}/tmp"}
        places["PYTHONPATH"] = f"{self.top}/src:{self.top}/lib/site-packages"
        finished = self.project.run(*args, env=places | self.variables)
        assert finished.code in (0, 1) and not finished.stderr, finished
        return finished

    def forced(self):
        """Runs all, and leaves the store as it was."""
        store, aside = self.top / "project/.proveout", self.top / "store"
        store.rename(aside)
        try:
            return self.run("--force")
        finally:
            shutil.rmtree(store, ignore_errors=True)
            aside.rename(store)


def code_for(inputs):
    """The top of a file, and an expression, for some pairs of a kind and a name."""
    top = "".join(INPUTS[kind].top.replace("{n}", name) + "\n" for kind, name in inputs)
    return top, " + ".join(f"({INPUTS[kind].use.replace('{n}', name)})" for kind, name in inputs)


class RandomProject:
    """Two experiments on four functions of three rows. Each uses three of the same twelve inputs."""

    def __init__(self, top, seed):
        self.machine = Machine(top)
        self._random = rng = random.Random(seed)
        self._clock = 0
        pool = [(kind, f"in{at}") for at, kind in enumerate(rng.sample(sorted(INPUTS), 12))]
        self._inputs = {user: rng.sample(pool, 3) for user in ("x", "y", "a", "b", "c", "d")}
        self._values = Counter()
        self._used = sorted({one for inputs in self._inputs.values() for one in inputs})
        for kind, name in self._used:
            self.machine.set(kind, name, "0000", first=True)
        self._write()

    def edit(self):
        """Makes one edit, and returns its kind."""
        self._clock += 1
        rng, value = self._random, f"{self._clock:04}"
        if rng.random() < 0.55:
            kind, name = rng.choice(self._used)
            self.machine.set(kind, name, value)
            return kind
        function, experiment, row = rng.choice("abcd"), rng.choice("xy"), rng.randrange(3)
        kind, key = rng.choice(
            [
                *(("eval", function), ("row", (function, row)), ("row's file", (function, row))),
                *(("agent", experiment), ("model", experiment), ("flags", experiment)),
                *(("comment", None), ("key", None), ("unused variable", None), ("concurrency", None)),
            ]
        )
        self._values[kind, key] = self._clock
        self._write()
        return kind

    def _write(self):
        machine, values = self.machine, self._values
        machine.dotenv["MY_API_KEY"] = f"key-0123456789-{values['key', None]}"
        machine.variables["UNUSED"] = str(values["unused variable", None])
        start = f"# {values['comment', None]}\n{IMPORTS}"
        for name in "xy":
            top, inputs = code_for(self._inputs[name])
            machine.write(
                f"project/experiments/{name}.py",
                f"{start}{top}def answer(message, ctx):\n    assert os.environ['MY_API_KEY']\n"
                f'    return f"{{message}} {{ctx.model}} {{ctx.flags}} {values["agent", name]}" + {inputs}\n'
                f"experiment = Experiment(agent=answer, model='m{values['model', name]}', "
                f"flags={{'f': {values['flags', name]}}}, "
                f"max_concurrency={1 + values['concurrency', None] % 4})\n",
            )
        for file in ("ab", "cd"):
            source = start + code_for(sorted({one for name in file for one in self._inputs[name]}))[0]
            for name in file:
                rows = "".join(f"{name}{row},{values['row', (name, row)]}\n" for row in range(3))
                machine.write(f"project/{name}.csv", f"id,q\n{rows}")
                for row in range(3):
                    machine.write(f"project/rows/{name}{row}", str(values["row's file", (name, row)]))
                source += (
                    f"@evaluation(cases=load_cases('{name}.csv'), key='id')\nasync def {name}(t, case):\n"
                    f"    text = case['q'] + Path('rows', case['id']).read_text()\n"
                    f"    text += '{values['eval', name]}'\n"
                    f"    text = (await t.send(text + {code_for(self._inputs[name])[1]})).text\n    {GRADE}\n"
                )
            machine.write(f"project/evals/{file}.py", source)


def outcomes(finished):
    found = {(one["experiment"], one["eval"]): (one["verdict"], one["scores"]) for one in finished.attempts}
    assert len(found) == 24 and all(verdict != "errored" for verdict, _ in found.values()), finished
    return found


def follow_edits(top, seed, rounds, edits_a_round=1):
    """Checks each run against a forced one. Yields the edits, how many attempts ran, and how many had to."""
    project = RandomProject(top, seed)
    before = outcomes(project.machine.run())
    for _ in range(rounds):
        edits = [project.edit() for _ in range(edits_a_round)]
        finished = project.machine.run()
        truth = outcomes(project.machine.forced())
        assert outcomes(finished) == truth, (seed, edits)
        ran = sum(not line["reused"] for line in finished.attempts)
        yield edits, ran, sum(truth[key] != before[key] for key in truth)
        before = truth


def main(projects, rounds):
    by_kind = {}
    for seed in range(projects):
        with tempfile.TemporaryDirectory() as top:
            for (kind,), ran, needed in follow_edits(Path(top), seed, rounds):
                for name in (kind, "all"):
                    by_kind.setdefault(name, Counter()).update(
                        edits=1, over=ran > needed, ran=ran, needed=needed
                    )
    for kind, counts in sorted(by_kind.items()):
        print(f"{kind:20}", *(f"{name} {count:<5}" for name, count in counts.items()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
