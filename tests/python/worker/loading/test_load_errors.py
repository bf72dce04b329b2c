"""A project that does not load says where, in the user's own files. Line 1 of each holds its imports."""

import pytest

from tests.support.checkouts import place

EVAL = "@evaluation\nasync def e(t): ...\n"
KEYED = "@evaluation(cases=load_cases({!r}), key='id')\nasync def e(t, case): ...\n"
ECHO = "lambda message: message"

EVAL_FILES = [
    ("x = 1\ndef broken(:\n", 3, "syntax-error", "SyntaxError"),
    ("x = 1\nreturn x\n", 3, "syntax-error", "outside function"),
    ("import no_such_module\n", 2, "load-failed", "No module named 'no_such_module'"),
    ("import _near\n", 2, "load-failed", "from ._near import"),
    ("from proveout import evaluaton\n", 2, "load-failed", "Did you mean 'evaluation'?"),
    ("import sys\nsys.exit(0)\n", 3, "load-failed", "exits while it is imported"),
    ("import json\njson.loads('{')\n", 3, "load-failed", "JSONDecodeError"),
    ("@evaluation(\n    timeout=1,\n    tagz=[],\n)\ndef e(t): ...\n", 4, "declaration-invalid", "'tags'"),
    ("@evaluation(cases=[])\ndef e(t, case): ...\n", 2, "declaration-invalid", "empty"),
    ("@evaluation\ndef e(): ...\n", 2, "declaration-invalid", "is called with (t), but it takes ()"),
    ("@evaluation\ndef e(t, case): ...\n", 2, "declaration-invalid", "cases=..."),
    ("@evaluation(cases=[{}])\ndef e(t): ...\n", 2, "declaration-invalid", "called with (t, case)"),
    ("@evaluation\nasync def e(t): yield\n", 2, "declaration-invalid", "yield"),
    ("import functools\n@functools.cache\n" + EVAL, 4, "declaration-invalid", "above the other decorators"),
    (EVAL + EVAL, 4, "duplicate-id", "a/e is declared twice, first on line 2"),
    (KEYED.format("absent.csv"), 2, "cases-invalid", "absent.csv: There is no such file"),
    (
        "@evaluation(cases=[{'id': 1}, {'id': '1'}], key='id')\ndef e(t, c): ...",
        2,
        "duplicate-id",
        "as case 0",
    ),
    (
        "@evaluation(cases=[{}], key=lambda r: r['id'])\ndef e(t, c): ...",
        2,
        "load-failed",
        "on case 0. KeyError",
    ),
    (
        "@evaluation(cases=[{}], key=lambda r: object())\ndef e(t, c): ...",
        2,
        "cases-invalid",
        "of type object",
    ),
]


@pytest.mark.parametrize(("source", "line", "code", "words"), EVAL_FILES)
def test_a_wrong_eval_file(checkout, source, line, code, words):
    error = checkout.write({"evals/a.py": source, "evals/_near.py": ""}).error()
    assert (place(error), error.code) == (f"evals/a.py:{line}", code)
    assert words in error.message


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        (f"experiment = Experiment(\n    {ECHO},\n    rnus=2,\n)", 4, "Did you mean 'runs'?"),
        (f"mine = Experiment({ECHO})", 0, "Rename mine to experiment"),
        ("x = 1", 0, "start its name with _"),
        ("experiment = {}", 2, "of type dict"),
        ("experiment = Experiment()", 2, "'agent'"),
        ("experiment = Experiment(lambda a, b, c: '')", 2, "called with (message, ctx)"),
        (f"experiment = Experiment(\n    {ECHO},\n    setup=lambda t: 0,\n)", 4, "called with ()"),
        (f"experiment = Experiment({ECHO},\n    evals=lambda e: e.nope)", 3, "AttributeError"),
        (
            "from proveout.agents import command\nexperiment = Experiment(command(['a']))",
            3,
            "sandbox=local()",
        ),
        (
            f"from proveout.sandboxes import docker\n"
            f"experiment = Experiment({ECHO}, sandbox=docker(dockerfile='D'))",
            3,
            "no Dockerfile at D",
        ),
    ],
)
def test_a_wrong_experiment_file(checkout, source, line, words):
    error = checkout.write({"experiments/x.py": source, "evals/a.py": EVAL}).error()
    assert place(error) == f"experiments/x.py:{line}"
    assert words in error.message


@pytest.mark.parametrize(
    ("name", "content", "line", "words"),
    [
        ("d.jsonl", '{"id": 1}\n\n{"id": "1"}\n', 3, "duplicate key '1', as the case at d.jsonl:1"),
        ("d.json", '{"cases": [\n{"id": 1},\n{"id": 1}]}', 3, "d.json:2"),
        ("d.yaml", "cases:\n- id: a\n  q: 1\n- id: a\n", 4, "d.yaml:2"),
        ("d.csv", 'id,q\na,"1\n2"\na,3\n', 4, "d.csv:2"),
        ("d.csv", "ID,q\na,1\n", 2, "no column 'id'"),
        ("d.csv", "7,Who?\n8,How?\n", 2, "columns are '7', 'Who?'. For a table with no header"),
        ("d.csv", "id,q\na,1\n,2\n", 3, "empty key"),
        ("d.csv", "id,q\na,1\nb\n", 3, "this row has 1"),
        ("d.jsonl", '{"id": 1}\n{"idd": 2}\n', 2, "Did you mean 'idd'?"),
    ],
)
def test_a_wrong_row_is_shown_in_its_dataset(checkout, name, content, line, words):
    error = checkout.write({"evals/a.py": KEYED.format(name), name: content}).error()
    assert place(error) == f"{name}:{line}"
    assert words in error.message


def test_a_failure_in_a_helper_shows_the_user_s_frames_and_causes(checkout):
    helper = "def go():\n    raise ValueError('outer') from KeyError('inner')\n"
    error = checkout.write({"evals/a.py": "from _go import go\ngo()\n", "_go.py": helper}).error()
    assert (place(error), error.message, error.causes) == (
        "_go.py:2",
        "ValueError: outer",
        ["KeyError: 'inner'"],
    )
    assert error.traceback.count("File ") == 2


def test_a_source_file_that_is_not_utf8(checkout):
    error = checkout.write({"evals/a.py": "x = 'é'\n".encode("utf-16")}).error()
    assert error.source.file == "evals/a.py"


def test_ids_that_meet_across_files(checkout):
    rows = "@evaluation(cases=[{'id': 'e'}], key='id')\ndef b(t, case): ..."
    error = checkout.write({"evals/a.py": rows, "evals/a/b.py": EVAL}).error()
    assert (place(error), error.code) == ("evals/a/b.py:2", "duplicate-id")


def test_an_unknown_environment_matters_only_where_the_eval_would_run(checkout):
    experiment = f"""
        from proveout.sandboxes import local
        experiment = Experiment({ECHO}, sandbox=local(environments={{"python": {{}}}}))
    """
    checkout.write({"experiments/x.py": experiment})
    checkout.write({"evals/a.py": EVAL + "@evaluation(environment='pyhton')\ndef f(t): ..."})
    error = checkout.error()
    assert place(error) == "evals/a.py:4"
    assert "Did you mean 'python'?" in error.message
    assert checkout.ids(evals=["a/e"]) == ["a/e"]
    checkout.edit("experiments/x.py", "sandbox=", "evals=['a/e'], sandbox=")
    assert checkout.ids() == ["a/e", "a/f"]
