"""Which evals and experiments a project has, and what they are called."""

import os
import py_compile
import sys

import pytest

EVAL = "@evaluation\nasync def e(t): ...\n"
EXPERIMENT = "experiment = Experiment(lambda message: message)\n"
BROKEN = "raise RuntimeError('loaded')\n"


def test_an_id_is_the_path_and_the_function_whatever_the_file_is_called(checkout):
    names = ["a", "a/b", "gpt-4.1", "json", "my file", "one/same", "pkg", "pkg/inner", "two/same", "v1.0/é"]
    checkout.write({f"evals/{name}.py": "import json\njson.dumps(1)\n" + EVAL for name in names})
    checkout.write({f"experiments/{name}.py": EXPERIMENT for name in names} | {"evals/pkg/__init__.py": ""})
    assert checkout.ids() == [f"{name}/e" for name in names]
    assert list(checkout.load().experiments) == names


def test_helpers_hidden_files_and_link_loops_are_passed_over(checkout):
    skipped = ["_helper.py", "_fixtures/a.py", ".#a.py", ".hidden/a.py", "notes.txt", "env/a.py"]
    checkout.write(
        {f"evals/{name}": BROKEN for name in skipped} | {"evals/a.py": EVAL, "evals/env/pyvenv.cfg": ""}
    )
    (checkout.root / "evals" / "loop").symlink_to(".")
    assert checkout.ids() == ["a/e"]


def test_a_file_runs_once_and_its_evals_count_once_however_it_is_imported(checkout):
    checkout.write(
        {
            "evals/_common.py": "RUNS = []",
            "evals/a.py": "from evals.z import e\nfrom evals._common import RUNS\nassert RUNS == ['z']",
            "evals/sub.dir/b.py": "from ..z import e as f\nfrom .. import _common\nfrom ._near import x",
            "evals/sub.dir/_near.py": "x = 1",
            "evals/z.py": f"from ._common import RUNS\nRUNS.append('z')\n{EVAL}alias = e",
            "evals/zz.py": "import evals.z, evals._common\nassert evals._common.RUNS == ['z'] and evals.z.e",
        }
    )
    assert checkout.ids() == ["z/e"]


def test_an_installed_package_called_evals_does_not_hide_the_project_s(checkout, tmp_path, monkeypatch):
    (tmp_path / "site" / "evals").mkdir(parents=True)
    (tmp_path / "site" / "evals" / "__init__.py").write_text(BROKEN)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert checkout.write({"evals/_x.py": "", "evals/a.py": f"import evals._x\n{EVAL}"}).ids() == ["a/e"]


def test_an_eval_from_a_factory_goes_by_the_name_that_it_is_given(checkout):
    factory = "from proveout import evaluation\ndef make():\n    return evaluation(lambda t: None)"
    source = """
        from evals._make import make
        first = make()
        second = make()
        for name in ("third", "fourth"):
            def body(t): ...
            body.__name__ = name
            last = evaluation(body)
    """
    checkout.write({"evals/_make.py": factory, "evals/a.py": source})
    assert checkout.ids() == ["a/first", "a/second", "a/third", "a/fourth"]


@pytest.mark.parametrize(
    ("key", "keys"),
    [
        ("None", ["0", "1", "2"]),
        ("'id'", ["007", "7", "1e3"]),
        ("lambda r: (r['g'], r['id'])", ["x/007", "x/7", "y/1e3"]),
    ],
)
def test_a_key_is_a_row_s_number_a_column_or_a_function(checkout, key, keys):
    source = f"@evaluation(cases=load_cases('d.csv'), key={key})\ndef e(t, case): ..."
    checkout.write({"evals/a.py": source, "d.csv": "id,g\n007,x\n7,x\n1e3,y\n"})
    assert checkout.ids() == [f"a/e/{key}" for key in keys]


@pytest.mark.parametrize("prefix", ["math", "math/", "math/add", "math/add/e", "math/add/e/0"])
def test_only_what_is_selected_is_loaded(checkout, prefix):
    checkout.write({"evals/math/add.py": EVAL, "evals/mathematics.py": BROKEN})
    checkout.write({"experiments/good/x.py": EXPERIMENT, "experiments/goodish.py": BROKEN})
    catalog = checkout.load(experiments=["good"], evals=[prefix]).catalog
    assert [function.id for function in catalog.functions] == ["math/add/e"]
    assert (catalog.other_experiments, catalog.other_evals) == (["goodish"], ["mathematics"])


def test_an_eval_file_that_no_selected_experiment_takes_is_not_loaded(checkout):
    experiment = "experiment = Experiment(lambda message: message, evals='a')"
    checkout.write({"evals/a.py": EVAL, "evals/b.py": BROKEN, "experiments/x.py": experiment})
    assert checkout.load(experiments=["x"]).catalog.experiments[0].evals.prefixes == ["a"]


@pytest.mark.parametrize(
    ("predicate", "ids"),
    [
        ("e.endswith('/1')", ["a/rows/1"]),
        ("e.id == 'a/e'", ["a/e"]),
        ("'x' in e.tags", ["a/rows/0", "a/rows/1"]),
        ("0", []),
    ],
)
def test_a_predicate_sees_each_eval_s_id_and_tags(checkout, predicate, ids):
    checkout.write(
        {
            "evals/a.py": EVAL + "@evaluation(cases=[{}, {}], tags=['x'])\ndef rows(t, case): ...",
            "experiments/x.py": f"experiment = Experiment(lambda m: m, evals=lambda e: {predicate})",
        }
    )
    (spec,) = checkout.load().catalog.experiments
    assert spec.HasField("evals")
    assert spec.evals.ids == ids


def test_a_reporter_is_named_by_module_and_a_class_is_made(checkout):
    project = checkout.write({"_tell.py": "class Slack: ..."}).load(reporters=["_tell:Slack"])
    assert [type(reporter).__name__ for reporter in project.reporters] == ["Slack"]
    assert project.catalog.has_reporters
    assert "Did you mean 'Slack'?" in checkout.error(reporters=["_tell:Slak"]).message


def test_an_edit_that_a_pyc_would_hide_runs_as_edited(checkout):
    checkout.write({"_word.py": "WORD = 'old'", "evals/a.py": f"from _word import WORD\n{EVAL}"})
    file = checkout.root / "_word.py"
    compiled, status = py_compile.compile(file), file.stat()
    checkout.edit("_word.py", "old", "new")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert checkout.load().functions["a/e"].evaluation.function.__globals__["WORD"] == "new"
    assert list(map(str, checkout.root.rglob("*.pyc"))) == [compiled]


def test_a_module_that_is_imported_late_runs_as_it_was_fingerprinted(checkout):
    checkout.write({"_word.py": "WORD = 'old'", "evals/a.py": "@evaluation\ndef e(t): import _word"})
    with checkout.worker() as worker:
        checkout.edit("_word.py", "old", "new")
        worker.attempt("a/e")
        assert sys.modules["_word"].WORD == "old"


def test_a_hundred_thousand_cases_each_have_a_key_and_a_digest(checkout):
    source = "@evaluation(cases=load_cases('d.csv'), key='id')\ndef e(t, case): ..."
    checkout.write({"evals/a.py": source, "d.csv": "id\n" + "\n".join(map(str, range(100_000)))})
    (function,) = checkout.load().catalog.functions
    assert len(set(function.case_keys)) == len(set(function.case_digests)) == 100_000
