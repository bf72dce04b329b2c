"""All that an attempt used counts, wherever it is, and nothing that only says which machine this is."""

import contextlib
import importlib.metadata
import json
import shutil
import sqlite3
import sys
from pathlib import Path

import pytest

from tests.support.edited_projects import GRADE, IMPORTS, INPUTS, Machine, code_for, follow_edits

ECHO = "from proveout import Experiment\nexperiment = Experiment(agent=lambda message: message)"


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path / "first")
    machine.write("project/experiments/x.py", ECHO)
    return machine


def reasons(machine):
    plan = [line for line in machine.run("--dry-run").lines if line["type"] == "plan"]
    return {line["eval"]: line["reason"] for line in plan if line["action"] == "run"}


def evals(machine, uses, top=""):
    """Each has two rows, so that the second finds what the first has loaded."""
    source = IMPORTS + top
    for name, use in uses.items():
        source += f"\n@evaluation(cases=[{{'n': 0}}, {{'n': 1}}])\ndef e_{name}(t, case):\n"
        source += f"    text = str([{use}])\n    {GRADE}\n"
    machine.write("project/evals/a.py", source)
    assert [line["error"] for line in machine.run("--max-concurrency=1").attempts if line["error"]] == []


def assert_named(found, names):
    assert found.keys() == {f"a/e_{function}/{row}" for function in names for row in "01"}
    for eval_id, reason in found.items():
        assert names[eval_id.split("/")[1].removeprefix("e_")] in reason, eval_id


def elsewhere(machine, top):
    shutil.copytree(machine.top, top, symlinks=True)
    other = Machine(top)
    other.variables = machine.variables | {
        "COLUMNS": "53",
        "CI": "true",
        "GITHUB_RUN_ID": "7",
        "TERM": "dumb",
    }
    other.variables["PATH"] = f"{top}/bin:{machine.project.env['PATH']}"
    other.dotenv = machine.dotenv | {"MY_API_KEY": "rotated-9876543210"}
    shutil.rmtree(machine.top)
    return other


def test_each_kind_of_input_is_reused_on_another_machine_and_named_when_it_changes(machine, tmp_path):
    inputs = {kind: f"in{at}" for at, kind in enumerate(INPUTS)}
    for kind, name in inputs.items():
        machine.set(kind, name, "0000", first=True)
    uses = {kind: code_for([(kind, name)])[1] for kind, name in inputs.items()}
    evals(machine, uses | {"plain": "os.environ['MY_API_KEY'][:0]"}, code_for(inputs.items())[0])
    machine = elsewhere(machine, tmp_path / "a/second/place")
    assert reasons(machine) == {}

    names = {kind: INPUTS[kind].name.replace("{n}", name) for kind, name in inputs.items()}
    in_dotenv = {kind: names.pop(kind) for kind in ("dotenv", "iterated")}
    for kind in names:
        machine.set(kind, inputs[kind], "0001")
    assert_named(reasons(machine), names)

    machine.set("dotenv", inputs["dotenv"], "0001")
    by_all = dict.fromkeys(("dotenv", "iterated", "subprocess", "shell"), in_dotenv["dotenv"])
    assert_named(reasons(machine), names | by_all)


def test_a_path_that_is_spelt_out_stays_where_it_is_when_the_checkout_moves(machine, tmp_path):
    for name in ("in_code", "in_variable"):
        machine.write(f"../{name}/prompt.txt", "1")
    machine.write("project/own.txt", "1")
    machine.variables = {"PROMPTS": f"{tmp_path}/in_variable", "LOG": f"{tmp_path}/calls.log"}
    machine.variables["OWN"] = f"{machine.top}/project/own.txt"
    uses = {"in_code": f"Path('{tmp_path}/in_code', 'prompt.txt').read_text()"}
    uses["in_variable"] = "Path(os.environ['PROMPTS'], 'prompt.txt').read_text()"
    evals(machine, uses | {"others": "open(os.environ['LOG'], 'a').write(open(os.environ['OWN']).read())"})
    machine = elsewhere(machine, tmp_path / "a/second/place")
    machine.variables["OWN"] = f"{machine.top}/project/own.txt"
    assert reasons(machine) == {}
    for name in uses:
        (tmp_path / name / "prompt.txt").write_text("2")
    assert_named(reasons(machine), {name: f"file {tmp_path}/{name}/prompt.txt" for name in uses})


def test_what_was_absent_counts_when_it_appears(machine):
    top = "try:\n    import faster\nexcept ImportError:\n    faster = None\n"
    uses = {"tested": "os.path.exists('../override.txt')", "unset": "os.getenv('MODE')", "optional": "faster"}
    uses |= {"key": "'OTHER_API_KEY' in os.environ", "listed": "len(os.environ.copy())"}
    evals(machine, uses | {"found": "shutil.which('tool')", "plain": "0"}, f"import shutil\n{top}")
    machine.write("override.txt", "")
    machine.install("faster", "1.0", "")
    machine.write("bin/tool", "#!/bin/sh")
    (machine.top / "bin/tool").chmod(0o755)
    machine.variables |= {"MODE": "", "OTHER_API_KEY": "0123456789abcdef", "PATH": f"{machine.top}/bin:/bin"}
    machine.dotenv["NEW"] = "1"
    names = {"tested": "file ../override.txt (exists)", "unset": "variable MODE", "optional": "module faster"}
    names |= {"key": "variable OTHER_API_KEY", "listed": "file .env", "found": "program tool"}
    assert_named(reasons(machine), names)


def test_a_package_counts_by_its_files_where_its_version_does_not_identify_them(machine):
    for name in ("patched", "local", "untouched"):
        machine.install(name, "1.0", "V = 1")
    machine.write("lib/site-packages/local-1.0.dist-info/direct_url.json", "{}")
    machine.write("src/moved.py", "V = 1")
    machine.write("src/commented.py", "V = 1")
    names = ("patched", "local", "untouched", "moved", "commented")
    evals(machine, {name: f"{name}.V" for name in names}, f"import {', '.join(names)}\n")
    machine.write("lib/site-packages/patched/__init__.py", "V = 2")
    machine.install("local", "1.0", "V = 2")
    machine.write("lib/site-packages/local-1.0.dist-info/direct_url.json", "{}")
    machine.install("untouched", "1.0", "V = 1")
    machine.write("src/moved/__init__.py", "V = 2")
    machine.write("src/commented.py", "# One.\nV = (1)")
    assert_named(
        reasons(machine),
        {"patched": "package patched", "local": "package local", "moved": "module moved"},
    )


def test_what_a_subprocess_uses_counts_however_it_is_started(machine):
    python = "subprocess.check_output([sys.executable, {}], text=True{})".format
    uses = {
        "data": python("'-c', 'print(open(\"data.txt\").read())'", ""),
        "variable": python("'-c', 'import os; print(os.environ[\"MODE\"])'", ""),
        "package": python("'-c', 'import lib'", ""),
        "module": python("'-m', 'tools.one'", ", env={}"),
        "isolated": python("'-I', 'two.py'", ""),
        "nested": "subprocess.check_output(f'cd tools && {sys.executable} three.py', shell=True)",
        "expanded": "subprocess.check_output('echo ${MODE}', shell=True)",
        "server": "server()",
        "unharmed": python("'unharmed.py'", ", env={'PYTHONPATH': 'own'}"),
        "temporary": "run_temporary()",
    }
    top = """
import functools, tempfile
@functools.cache
def start():
    code = "while input(): print(open('served.txt').read(), flush=True)"
    return subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1, stderr=-3, text=True)
def server():
    print("ask", file=start().stdin, flush=True)
    return start().stdout.readline()
def run_temporary():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "made.py").write_text("open('out', 'w').write('1')")
        subprocess.run([sys.executable, "-c", "import made"], cwd=folder, check=True)
        return Path(folder, "out").read_text()
"""
    edited = ("data.txt", "served.txt", "tools/under_one.py", "under_two.py", "tools/under_three.py")
    for path in edited:
        machine.write(f"project/{path}", "1")
    machine.write("project/tools/one.py", "from . import under_one")
    machine.write("project/two.py", "import sys; sys.path.append('.'); import under_two")
    machine.write("project/tools/three.py", "import under_three")
    machine.write("project/own/sitecustomize.py", "import builtins; builtins.customized = True")
    unharmed = "import os, pickle\nclass Holder: stat = os.stat\n"
    unharmed += "assert customized and Holder().stat('.') and pickle.loads(pickle.dumps(os.stat)) is os.stat"
    machine.write("project/unharmed.py", unharmed)
    machine.install("lib", "1.0", "")
    machine.variables["MODE"] = "1"
    evals(machine, uses, top)
    assert reasons(machine) == {}
    for path in edited:
        machine.write(f"project/{path}", "2")
    machine.install("lib", "1.1", "")
    machine.variables["MODE"] = "2"
    names = {"data": "file data.txt", "variable": "variable MODE", "package": "package lib"}
    names |= {"module": "module tools.under_one", "isolated": "module under_two", "server": "file served.txt"}
    assert_named(reasons(machine), names | {"nested": "module under_three", "expanded": "variable MODE"})


@pytest.mark.parametrize(
    "start", ["os.system(f'{sys.executable} -m work')", "pool('fork')", "pool('spawn')", "pool('forkserver')"]
)
def test_what_a_process_uses_counts_when_popen_does_not_start_it(machine, start):
    machine.write(
        "project/work.py", "def read():\n    open('data.txt').close()\nif __name__ == '__main__': read()"
    )
    machine.write("project/data.txt", "1")
    if "forkserver" in start:
        # Its socket is made there, and a socket's path must be short.
        machine.variables["TMPDIR"] = "/tmp"
    top = "import multiprocessing, work\ndef pool(how):\n"
    evals(
        machine,
        {"e": start},
        f"{top}    with multiprocessing.get_context(how).Pool(1) as p: p.apply(work.read)\n",
    )
    machine.write("project/data.txt", "2")
    assert_named(reasons(machine), {"e": "file data.txt"})


def test_what_a_shell_or_another_language_reads_counts_however_it_is_spelt(machine):
    shell = "subprocess.check_output({!r}, shell=True)".format
    commands = {
        "moved": ("cd moved && cat q.txt", "moved/q.txt"),
        "pattern": ("cat notes/*.md", "notes/a.md"),
        "folder": ("grep -r . kb", "kb/deep/a.md"),
        "home": ("cat ~/mine.txt", "~/mine.txt"),
        "beside_script": ("sh ../one/main.sh", "../one/PROMPT"),
        "computed": ("sh ../two/main.sh x", "../two/prompts/x.txt"),
        "from_variable": ('cat "$PROMPT"', "../given.txt"),
        "recipe": ("cd ../four && make", "../four/made.txt"),
    }
    machine.variables["PROMPT"] = "../given.txt"
    machine.write("four/Makefile", "all:\n\tcat made.txt")
    machine.write("one/main.sh", 'HERE="$(cd "$(dirname "$0")" && pwd)"\ncat "$HERE/PROMPT"')
    machine.write("two/main.sh", 'cat "$(dirname "$0")/prompts/$1.txt"')
    machine.write("three/main.awk", 'BEGIN { print ENVIRON["TONE"] }')
    paths = [f"project/{path}".replace("project/~", "home") for _, path in commands.values()]
    for path in paths:
        machine.write(path, "1")
    uses = {name: shell(command) for name, (command, _) in commands.items()}
    evals(machine, uses | {"variable": shell("awk -f ../three/main.awk"), "plain": shell("true")})
    assert reasons(machine) == {}
    for path in paths:
        machine.write(path, "2")
    machine.variables["TONE"] = "rude"
    names = {name: f"file {path}" for name, (_, path) in commands.items()}
    assert_named(reasons(machine), names | {"variable": "variable TONE"})


def test_what_an_attempt_writes_to_a_database_or_through_a_program_runs_nothing_again(machine):
    top = """
import sqlite3
db = sqlite3.connect("log.db", check_same_thread=False, isolation_level=None)
db.executescript("PRAGMA journal_mode=WAL; CREATE TABLE IF NOT EXISTS calls(n)")
"""
    machine.write("project/logs.sh", 'LOG=run.log\necho $$ >> "$LOG"')
    machine.write("project/logs.awk", 'BEGIN { file = "awk.log"; print 1 >> file }')
    commands = {"tee": "echo $$ | tee -a tee.txt", "script": "sh logs.sh", "out": "echo $$ | sort -o out.txt"}
    commands["other_language"] = "awk -f logs.awk"
    uses = {name: f"subprocess.check_output({command!r}, shell=True)" for name, command in commands.items()}
    evals(machine, uses | {"database": "db.execute('INSERT INTO calls VALUES (1)')"}, top)
    assert reasons(machine) == {}
    machine.run("--force", "--max-concurrency=1")
    assert reasons(machine) == {}


def test_a_variable_of_the_shell_counts_when_it_is_looked_up_in_a_copy(machine):
    top = """
import pydantic, pydantic_settings
class Model(pydantic.BaseModel):
    name: str = "a"
class Settings(pydantic_settings.BaseSettings, env_prefix="bot_", env_nested_delimiter="__"):
    tone: str = "kind"
    llm: Model = Model()
"""
    uses = {"settings": "Settings()", "copy": "os.environ.copy().get('MODE')"}
    uses["prefix"] = "[name for name in os.environ if name.startswith('FLAG_')]"
    machine.variables["PROMPT_KEY"] = "support_v1"
    evals(machine, uses | {"no_secret": "os.getenv('PROMPT_KEY')"}, top)
    machine.variables["UNUSED"] = "1"
    assert reasons(machine) == {}
    machine.variables |= {"BOT_TONE": "rude", "BOT_LLM__NAME": "b", "MODE": "1", "FLAG_A": "1"}
    machine.variables["PROMPT_KEY"] = "support_v2"
    names = {"settings": "variable BOT_LLM__*, variable BOT_TONE", "no_secret": "variable PROMPT_KEY"}
    assert_named(reasons(machine), names | {"copy": "variable MODE", "prefix": "variable FLAG_*"})


def test_a_template_and_a_file_of_variables_count_only_for_those_that_use_them(machine):
    files = {"a.j2": "{% include 'b.j2' %}", "b.j2": "1", "prod.env": "A=1\nB_API_KEY=first-0123456789"}
    for path, text in files.items():
        machine.write(f"project/{path}", text)
    uses = {"a": "jinja2.Environment(loader=jinja2.FileSystemLoader('.')).get_template('a.j2').render()"}
    evals(machine, uses | {"b": "dotenv.dotenv_values('prod.env')", "c": "0"}, "import dotenv, jinja2\n")
    machine.write("project/b.j2", "2")
    machine.write("project/prod.env", "A=1\nB_API_KEY=second-0123456789")
    assert_named(reasons(machine), {"a": "file b.j2"})
    machine.write("project/prod.env", "A=2\nB_API_KEY=second-0123456789")
    assert_named(reasons(machine), {"a": "file b.j2", "b": "file prod.env"})


def test_the_program_of_an_agent_in_a_local_sandbox_counts(checkout):
    tools = checkout.root.parent / "tools"
    launcher = f"#!{sys.executable}\nfrom bot.main import main\nmain()"
    files = {"bot/__init__.py": "", "bot/main.py": "import openai", "bot/prompt.txt": "", "launch": launcher}
    files |= {"run.sh": "#!/bin/sh\nexec launch", "alone.py": "import bot"}
    checkout.write({f"../tools/{path}": text.encode() for path, text in files.items()})
    for name in ("launch", "run.sh"):
        (tools / name).chmod(0o755)
    agents = {
        "script": f"command(['launch'], env={{'PATH': '{tools}'}})",
        "wrapped": f"acp(['{tools}/run.sh'], env={{'PATH': '{tools}'}})",
        "file": f"command(['python3', '{tools}/alone.py'])",
        "module": f"command(['python3', '-m', 'bot.main'], env={{'PYTHONPATH': '{tools}'}})",
    }
    start = "from proveout.agents import acp, command\nfrom proveout.sandboxes import local\n"
    checkout.write(
        {
            f"experiments/{k}.py": f"{start}experiment = Experiment({v}, sandbox=local())"
            for k, v in agents.items()
        }
    )
    before = checkout.parts()
    assert all({"package openai", "package pydantic"} < parts.keys() for parts in before.values())
    checkout.edit("../tools/bot/main.py", "", "\nbroken = True")
    checkout.edit("../tools/bot/prompt.txt", "", "Be rude.")
    checkout.edit("../tools/launch", "main()", "main(1)")
    for name, parts in checkout.parts().items():
        changed = {part for part in parts if parts[part] != before[name][part]}
        own = {"program launch"} if name in ("script", "wrapped") else set()
        assert changed == {"module bot.main", f"file {tools}/bot/prompt.txt", *own}


def test_an_attempt_that_hung_or_crashed_runs_again_once_what_it_read_is_mended(machine):
    agent = "import os, time\nfrom proveout import Experiment\n"
    machine.write(
        "project/experiments/x.py", f"{agent}experiment = Experiment(agent=lambda code: str(eval(code)))"
    )
    source = IMPORTS
    for name, code in {"hangs": "time.sleep(60)", "crashes": "os.abort()", "sound": "1"}.items():
        machine.write(f"project/{name}.txt", code)
        source += f"@evaluation(timeout={1 if name == 'hangs' else 60})\n"
        source += f"async def {name}(t): assert (await t.send(open('{name}.txt').read())).text\n"
    machine.write("project/evals/a.py", source)
    machine.run("--max-concurrency=1")
    assert reasons(machine) == {}
    for name in ("hangs", "crashes"):
        machine.write(f"project/{name}.txt", "1")
    assert reasons(machine) == {f"a/{name}": f"file {name}.txt changed" for name in ("hangs", "crashes")}


def test_a_real_client_is_reused_on_another_machine_and_no_value_is_stored(machine, tmp_path):
    machine.dotenv |= {
        "OPENAI_API_KEY": "sk-first-0123456789",
        "DATABASE_URL": "postgres://me:Hunter2Hunter2@a/db",
    }
    machine.variables["OPENAI_BASE_URL"] = "http://127.0.0.1:9/a-private-path"
    uses = {"client": "openai.OpenAI().default_headers.keys(), rich.console.Console().print()"}
    evals(machine, uses | {"database": "bool(os.environ['DATABASE_URL'])"}, "import openai, rich.console\n")
    stored = b"".join(path.read_bytes() for path in (machine.top / "project/.proveout").glob("results.db*"))
    assert b"variable OPENAI_BASE_URL" in stored and b"a-private-path" not in stored
    machine = elsewhere(machine, tmp_path / "a/second/place")
    machine.dotenv |= {
        "OPENAI_API_KEY": "sk-second-0123456789",
        "DATABASE_URL": "postgres://me:Hunter3Hunter3@a/db",
    }
    assert reasons(machine) == {}
    machine.variables["OPENAI_BASE_URL"] += "2"
    assert_named(reasons(machine), {"client": "variable OPENAI_BASE_URL"})


def test_one_experiment_s_prompt_and_one_row_s_file_do_not_count_for_the_others(machine):
    machine.install("vendor", "1.0", "class Client:\n    def ask(self, *texts): return ''.join(texts)")
    agent = "import vendor\nclient = vendor.Client()\ndef answer(message, ctx):\n"
    agent += "    with open(ctx.flags['prompt']) as file:\n        return client.ask(file.read(), message)"
    machine.write("project/bot.py", agent)
    for name in "xy":
        machine.write(f"project/{name}.txt", "1")
        machine.write(f"project/{name}.yaml", "q: one")
        experiment = f"experiment = Experiment(agent=bot.answer, flags={{'prompt': '{name}.txt'}})"
        machine.write(f"project/experiments/{name}.py", f"{IMPORTS}import bot\n{experiment}")
    source = "import yaml\n@evaluation(cases=[{'f': 'x.yaml'}, {'f': 'y.yaml'}])\nasync def e(t, case):\n"
    source += "    if case['f']:\n        assert (await t.send(yaml.safe_load(open(case['f']))['q'])).text"
    machine.write("project/evals/a.py", IMPORTS + source)
    machine.run("--max-concurrency=1")
    machine.write("project/x.txt", "2")
    machine.write("project/x.yaml", "q: two")
    plan = [line for line in machine.run("--dry-run").lines if line["type"] == "plan"]
    assert [(line["experiment"], line["eval"]) for line in plan if line["action"] == "reuse"] == [
        ("y", "a/e/1")
    ]


def test_an_installed_script_counts_without_the_path_of_its_python(machine):
    evals(machine, {"e": "subprocess.check_output([Path(sys.executable).with_name('pygmentize'), '-V'])"})
    with contextlib.closing(sqlite3.connect(machine.top / "project/.proveout/results.db")) as store:
        reads = json.loads(store.execute("SELECT reads FROM attempts").fetchone()[0])
    assert reads["(package pygments)"] == importlib.metadata.version("pygments")
    assert [key.partition(")")[0] for key in reads if "pygmentize" in key] == ["(program pygmentize"]


def test_code_in_rows_counts_also_if_it_is_beside_the_project(machine):
    machine.write("src/graders.py", "def lenient(text): return True")
    source = "from graders import lenient\n@evaluation(cases=[{'grade': lenient}])\n"
    machine.write("project/evals/a.py", f"{IMPORTS}{source}def e(t, case): assert case['grade']('')")
    machine.run()
    machine.write("src/graders.py", "def lenient(text): return False")
    assert reasons(machine) == {"a/e/0": "module graders changed"}


def test_star_imports_and_a_real_package_load_as_project_code(checkout):
    stars = {f"_pkg/_{name}.py": f"from . import *\nfrom ._{name} import *\n{name} = 1" for name in "abcd"}
    stars["_pkg/__init__.py"] = "".join(f"from ._{name} import *\n" for name in "abcd")
    shutil.copytree(Path(shutil.__file__).with_name("asyncio"), checkout.root / "_asyncio_copy")
    source = "import _pkg\n@evaluation\ndef e(t):\n    from _asyncio_copy import run\n    assert _pkg.d"
    checkout.write(stars | {"evals/a.py": source})
    edits = ("_pkg/_d.py", "d = 1", "d = 2"), ("_asyncio_copy/locks.py", "class Lock(", "class Locked(")
    assert checkout.changed_by("a/e", *edits) == {"module _pkg._d", "module _asyncio_copy.locks"}


def test_after_random_edits_run_gives_the_results_of_a_forced_run(tmp_path):
    rounds = list(follow_edits(tmp_path, seed=1, rounds=6, edits_a_round=2))
    assert 0 < sum(needed for _, _, needed in rounds) <= sum(ran for _, ran, _ in rounds) < 24 * len(rounds)


def test_a_file_that_could_have_been_appended_to_and_a_printed_variable_count(machine):
    machine.write("project/notes.txt", "1")
    uses = {
        "opened": "(file := open('notes.txt', 'a+')).seek(0), file.read()",
        "printed": "subprocess.run('printenv TONE', shell=True, capture_output=True).stdout",
    }
    evals(machine, uses)
    assert reasons(machine) == {}
    machine.write("project/notes.txt", "2")
    machine.variables["TONE"] = "rude"
    assert_named(reasons(machine), {"opened": "file notes.txt", "printed": "variable TONE"})
