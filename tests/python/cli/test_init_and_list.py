import json
import re


def test_what_init_writes_passes_at_once_with_no_warning(project):
    assert "proveout run" in project.cli("init").stdout
    run = project.run()
    assert (run.code, run.stderr, run.warnings) == (0, "", [])
    assert list(run.verdicts.values()) == ["passed"] * 4


def test_init_never_overwrites(project):
    mine = project.write("my project/evals/basics.py", "mine")
    (project.root / "my project/proveout.toml").symlink_to("missing")
    done = project.cli("init", "my project")

    assert done.code == 0
    assert mine.read_text() == "mine"
    assert not (project.root / "my project/missing").exists()
    assert (project.root / "my project/experiments/scripted.py").is_file()
    assert "kept  my project/evals/basics.py" in done.stdout
    assert "cd 'my project'" in done.stdout


def test_init_says_when_it_cannot_write(project):
    project.write("taken", "")
    done = project.cli("init", "taken")
    assert done.code == 2
    assert re.fullmatch(r"error: taken/\S+ cannot be written: .*\n", done.stderr)


def test_list_folds_cases_and_its_json_does_not(project):
    project.cli("init")
    text = project.cli("list").stdout
    assert re.search(r"scripted +agent scripted +4 evals +A scripted stand-in", text)
    assert re.search(r"basics/add/ +3 cases +evals/basics.py:\d+", text)
    assert re.search(r"basics/weather +smoke", text)

    listed = json.loads(project.cli("list", "scripted", "basics/add", "--json").stdout)
    assert [(each["id"], each["evals"]) for each in listed["experiments"]] == [("scripted", 3)]
    assert {each["id"] for each in listed["evals"]} == {
        f"basics/add/{k}" for k in ("small", "negative", "large")
    }


def test_list_names_the_line_that_does_not_load(echo):
    echo.write("evals/broken.py", "import nothing_of_this_name")
    done = echo.cli("list")
    assert (done.code, done.stdout) == (2, "")
    assert done.stderr.startswith("error: evals/broken.py:1: ")
