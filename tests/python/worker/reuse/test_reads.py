"""Which files count as read by an attempt."""

import contextvars
import os
import sys

import pytest

FILE = "evals/a.py"
IMPORTS = """
import platform, tempfile
import asyncio, functools, glob, importlib, importlib.util, os, shutil, sqlite3, subprocess, sys, threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
"""
FILES = {
    "p.txt": "one",
    "q.txt": "two",
    "data/x.txt": "x",
    "plugins/first.py": "from plugins.second import word\n",
    "plugins/second.py": "word = open('q.txt').read()\n",
    ".env": "KEY=secret",
    ".git/HEAD": "ref",
    ".proveout/results.db": "",
    "env/pyvenv.cfg": "",
    "env/lib/tool.txt": "",
}

DOTENV = {"(variable KEY)", "(file .env) of KEY"}
CAT = {"(program cat)", ". (code)", *DOTENV}
SHELL = {"(program sh)"}


def project(checkout, body, top=""):
    source = f"{IMPORTS}{top}\n@evaluation\ndef e(t):\n    {body}\n@evaluation\ndef other(t): ...\n"
    return checkout.write(FILES | {FILE: source})


@pytest.mark.parametrize(
    ("body", "labels"),
    [
        ("open('p.txt').close()", {"p.txt"}),
        ("(Path(__file__).parent / '..' / 'p.txt').read_bytes()", {"p.txt"}),
        ("os.close(os.open(b'p.txt', os.O_RDONLY))", {"p.txt"}),
        ("open('p.txt', 'r+').close()", {"p.txt"}),
        ("shutil.copy('p.txt', 'copy.txt'); open('copy.txt').close()", {"p.txt"}),
        ("load_cases('rows.csv')", {"rows.csv"}),
        ("os.listdir('data')", {"data (listing)"}),
        ("glob.glob('data/*.txt')", {"data (listing)"}),
        ("list(Path('data').rglob('*'))", {"data (listing)"}),
        ("Path('p.txt').exists(); os.path.isfile('absent')", {"p.txt (exists)", "absent (exists)"}),
        ("Path('p.txt').is_file() and open('p.txt').close()", {"p.txt"}),
        ("os.path.getsize('p.txt')", {"p.txt"}),
        ("os.makedirs('data', exist_ok=True); Path('data').resolve(); Path.cwd().exists()", set()),
        ("Path('p.txt').exists() and os.remove('p.txt')", set()),
        (
            "with tempfile.NamedTemporaryFile(dir='data') as f: open(f.name), open('data/x.txt')",
            {"data/x.txt"},
        ),
        ("open('../beside.txt').close()", {"../beside.txt"}),
        ("open('/proc/self/status').close(); platform.platform(); shutil.get_terminal_size()", set()),
        ("os.environ.get('A'), os.getenv('B'), 'C' in os.environ", {f"(variable {n})" for n in "ABC"}),
        ("os.environb.get(b'A'), os.path.expandvars('$B')", {"(variable A)", "(variable B)"}),
        ("os.environ['PATH'], Path.home(), os.getenv('CI')", {"(variable CI)"}),
        ("dict(os.environ), os.environ.copy(), [os.environ[name] for name in os.environ]", DOTENV),
        ("open('.env').close()", DOTENV),
        ("shutil.which('absent')", {"(program absent)"}),
        ("importlib.util.find_spec('absent')", {"(module absent)"}),
        ("asyncio.run(asyncio.to_thread(Path('p.txt').read_text))", {"p.txt"}),
        ("ThreadPoolExecutor().submit(lambda: Path('p.txt').read_text()).result()", {"p.txt"}),
        ("(x := threading.Thread(target=lambda: open('p.txt').close())).start(); x.join()", {"p.txt"}),
        (
            "subprocess.run(['cat', 'p.txt', '--', 'data'], capture_output=True)",
            {"p.txt", "data/x.txt", "data (listing)", *CAT},
        ),
        ("subprocess.run('cat p.txt >> q.txt', shell=True)", {"p.txt", *CAT, *SHELL}),
        ("sqlite3.connect('empty.db').execute('select 1')", {"empty.db"}),
        ("t.note(Path('data'))", {"data"}),
        ("open('new.txt', 'w').close(); open('new.txt').close()", set()),
        ("open('p.txt', 'a').close(); open('p.txt').close()", set()),
        ("Path('p.txt').write_text(Path('p.txt').read_text() + '1')", set()),
        ("f = open('p.txt', 'r+'); f.write('changed'); f.close()", set()),
        ("sqlite3.connect('empty.db').execute('create table log (line)')", set()),
        (
            "os.mkdir('out'); os.system('> out/made'); open('out/made').close(); os.listdir('out')",
            {*SHELL, *DOTENV},
        ),
        (
            "[open(p).close() for p in ('.git/HEAD', '.proveout/results.db', 'env/lib/tool.txt')]",
            set(),
        ),
        ("open(os.__file__).close(); import traceback; traceback.format_stack()", set()),
        ("import plugins.first", {"q.txt"}),
        ("exec(compile('open(\"q.txt\")', os.path.abspath('plugins/first.py'), 'exec'))", {"q.txt"}),
    ],
)
def test_what_an_attempt_reads_and_does_not_write_counts(checkout, body, labels):
    with (
        project(checkout, body)
        .write({"rows.csv": "a\n1\n", "empty.db": "", "../beside.txt": ""})
        .worker() as worker
    ):
        assert worker.attempt("a/e").keys() == labels
        assert worker.attempt("a/other") == {}


@pytest.mark.parametrize(
    ("body", "edit"),
    [
        ("open('p.txt').close()", ("p.txt", "one", "two")),
        ("os.listdir('data')", ("data/new.txt", "", "")),
        ("t.note(Path('data'))", ("data/x.txt", "x", "y")),
        ("try: open('absent.txt')\n    except OSError: pass", ("absent.txt", "", "")),
        ("open('link.txt').close()", ("p.txt", "one", "two")),
        ("open(b'caf\\xe9').close()", (os.fsdecode(b"caf\xe9"), "", "more")),
        ("importlib.import_module('plugins.' + 'first')", ("plugins/second.py", ".read()", ".read(1)")),
        ("importlib.import_module(str('plugins.first'))", ("q.txt", "two", "one")),
        ("import runpy; runpy.run_path('plugins/second.py')", ("q.txt", "two", "one")),
        ("list(Path('.').glob('absent.txt'))", ("absent.txt", "", "")),
        ("list(Path('.').glob('*/absent.txt'))", ("data/absent.txt", "", "")),
        ("list(Path('.').rglob('absent.txt'))", ("data/absent.txt", "", "")),
    ],
)
def test_a_later_worker_finds_the_same_digests_until_the_file_changes(checkout, body, edit):
    project(checkout, body).write({os.fsdecode(b"caf\xe9"): ""})
    (checkout.root / "link.txt").symlink_to("p.txt")
    with checkout.worker() as worker:
        reads = worker.attempt("a/e")
    "".join(reads).encode()
    with checkout.worker() as worker:
        assert worker.tracker.digests(reads) == reads
        checkout.edit(*edit)
    with checkout.worker() as worker:
        assert worker.tracker.digests(reads) != reads


CACHES = {
    "functools.cache": "@functools.cache\ndef prompt(): return Path('p.txt').read_text()",
    "a wrapped function": "def read(): return Path('p.txt').read_text()\nprompt = functools.cache(read)",
    "a wrapped method": "prompt = functools.cache(Path('p.txt').read_text)",
    "a global": "TEXT = None\ndef prompt():\n    global TEXT\n    TEXT = TEXT or Path('p.txt').read_text()",
    "a dict": "SEEN = {}\ndef prompt():\n    if not SEEN: SEEN['p'] = Path('p.txt').read_text()",
    "a dict that another function fills": "SEEN = {}\ndef keep(text): SEEN.update(p=text)\n"
    "def prompt():\n    if not SEEN: keep(Path('p.txt').read_text())",
    "a default argument": "def prompt(seen=[]):\n    if not seen: seen.append(Path('p.txt').read_text())",
    "a closure": "def make():\n    text = None\n    def get():\n        nonlocal text\n"
    "        text = text or Path('p.txt').read_text()\n    return get\nprompt = make()",
    "an object": "class Prompts:\n    text = None\n    def get(self):\n"
    "        self.text = self.text or Path('p.txt').read_text()\nprompt = Prompts().get",
    "a library's object": "import configparser\nPARSER = configparser.ConfigParser()\n"
    "def prompt():\n    if not PARSER.sections(): PARSER.read('p.txt')",
    "a global that a thread fills": "TEXT = None\ndef prompt():\n    global TEXT\n"
    "    TEXT = TEXT or asyncio.run(asyncio.to_thread(Path('p.txt').read_text))",
    "a flag": "DONE = False\ndef finish():\n    global DONE\n    DONE = True\n"
    "def prompt():\n    if DONE: return\n    open('p.txt').close(); finish()",
    "a handler": "SEEN = {}\ndef prompt():\n    try: SEEN['p']\n"
    "    except KeyError: operator.setitem(SEEN, 'p', open('p.txt').read())\nimport operator",
    "an argument": "SEEN = set()\ndef once(seen):\n    missing = {'p.txt'} - seen\n"
    "    for name in missing: open(name).close()\n    seen |= missing\ndef prompt(): once(SEEN)",
    "a generator": "def texts():\n    text = open('p.txt').read()\n    while True: yield text\n"
    "TEXTS = texts()\ndef prompt(): next(TEXTS)",
    "a file": "def prompt():\n    if not os.path.exists('../kept'): shutil.copy('p.txt', '../kept')\n"
    "    open('../kept').close()",
    "a module": "def prompt(): import _prompt",
}


@pytest.mark.parametrize("cache", CACHES)
def test_a_cached_read_counts_for_later_attempts_that_can_reach_the_cache(checkout, cache):
    top = f"{CACHES[cache]}\n@evaluation\ndef second(t): prompt()"
    project(checkout, "prompt()", top).write({"p.txt": "[a]", "_prompt.py": "TEXT = open('p.txt').read()"})
    with checkout.worker() as worker:
        first = worker.attempt("a/e")
        assert first.keys() == {"p.txt"}
        assert worker.attempt("a/e") == worker.attempt("a/second") == first
        assert worker.attempt("a/other") == {}


def test_one_row_s_own_file_does_not_count_for_the_next_row(checkout):
    source = f"""{IMPORTS}{CACHES["functools.cache"]}
def fixture(name): return Path(name).read_text()
@evaluation(cases=[{{}}])
def e(t, case):
    parts = []
    parts.append(prompt() + fixture(case))
"""
    with checkout.write(FILES | {FILE: source}).worker() as worker:
        assert worker.attempt("a/e", "q.txt").keys() == {"p.txt", "q.txt"}
        assert worker.attempt("a/e", "data/x.txt").keys() == {"p.txt", "data/x.txt"}


def test_a_cache_of_many_files_counts_as_their_folder(checkout):
    source = f"{IMPORTS}@functools.cache\ndef read(n): open(f'many/{{n}}').close()\n"
    source += "@evaluation(cases=[{}])\ndef e(t, case): read(case)"
    with checkout.write({FILE: source} | {f"many/{n}": "" for n in range(300)}).worker() as worker:
        reads = [worker.attempt("a/e", n) for n in range(300)]
    assert reads[-1].keys() == {"many", "many/299"}


def test_a_module_that_is_imported_by_a_computed_name_counts_even_if_it_was_loaded_already(checkout):
    project(checkout, "importlib.import_module(f'plugins.{\"first\"}')")
    with checkout.write({"evals/0.py": "import plugins.first"}).worker() as worker:
        assert worker.attempt("a/e").keys() == {
            "(module plugins.first)",
            "(module plugins.second)",
            "q.txt",
        }
        assert worker.attempt("a/other") == {}


@pytest.mark.parametrize(
    "body",
    [
        "s = importlib.util.spec_from_file_location('m', 'plugins/second.py')\n"
        "    s.loader.exec_module(importlib.util.module_from_spec(s))",
        "sys.path.insert(0, 'plugins'); import second",
        "import pydoc; pydoc.locate('plugins.second')",
    ],
)
def test_a_module_that_is_found_at_run_time_counts_for_each_attempt(checkout, body):
    with project(checkout, body).worker() as worker:
        for _ in range(2):
            reads = worker.attempt("a/e")
            assert [key.split()[0] for key in reads].count("(module") == 1 and "q.txt" in reads
    with checkout.worker() as worker:
        assert worker.tracker.digests(reads) == reads
    checkout.edit("plugins/second.py", "word", "text")
    with checkout.worker() as worker:
        assert worker.tracker.digests(reads) != reads
    assert not list(checkout.root.rglob("__pycache__"))


def test_what_an_experiment_s_hook_reads_counts_for_its_attempts(checkout):
    source = "def start(): open('q.txt').close()\nexperiment = Experiment(lambda m: m, setup=start)"
    project(checkout, "pass").write({"experiments/x.py": source, "experiments/y.py": source})
    with checkout.worker() as worker:
        worker.call(contextvars.Context(), worker.project.experiments["x"].setup)
        assert worker.attempt("a/e", experiment="x").keys() == {"q.txt"}
        assert worker.attempt("a/e", experiment="y") == {}


def test_a_file_that_is_written_after_it_was_reported_is_taken_back(checkout):
    body = "open('p.txt').close(); assert t.drain(); open('p.txt', 'w').close()"
    with project(checkout, body).worker() as worker:
        assert worker.attempt("a/e") == {"p.txt": ""}


def test_a_file_that_was_waited_for_counts_as_there(checkout):
    body = "os.path.exists('done'); os.symlink('p.txt', 'done'); os.path.exists('done')"
    with project(checkout, body).worker() as worker:
        assert worker.attempt("a/e") == {"done (exists)": "file"}


def test_a_file_that_changes_under_a_cache_matches_no_version(checkout):
    top = "SEEN = []\ndef prompt(): SEEN.append(Path('p.txt').read_text())"
    with project(checkout, "prompt()", top).worker() as worker:
        before = worker.attempt("a/e")
        checkout.edit("p.txt", "one", "two")
        assert worker.attempt("a/e") not in (before, worker.tracker.digests(before))


if sys.version_info >= (3, 14):

    @pytest.mark.parametrize(
        "body",
        [
            "from concurrent import futures\n    with futures.InterpreterPoolExecutor() as p: p.submit(int)",
            "from concurrent import interpreters; interpreters.create().close()",
        ],
    )
    def test_an_attempt_that_starts_a_subinterpreter_never_matches_again(checkout, body):
        with project(checkout, body).worker() as worker:
            reads, key = worker.attempt("a/e"), "(code in a subinterpreter)"
            assert worker.tracker.digests([key])[key] != reads[key]
