"""The README and the guide, followed as they are written."""

import re
import subprocess
import sys

import pytest

from proveout.testing import ModelServer, Say, ToolCall
from tests.docs.reader import Reader
from tests.support.bubblewrap import need_bubblewrap
from tests.support.coding_agents import AGENTS
from tests.support.manual import PAGES, blocks


def readme_parts():
    """The blocks that start a project, those of the function agent, and those of the coding agent."""
    found = blocks("README.md", "sh", "text", "python")
    first, _, second, *_ = (at for at, block in enumerate(found) if block.path)
    return found[:first], found[first:second], found[second:]


def test_the_readme_gets_to_a_first_result_which_the_client_reads(project):
    reader = Reader(project)
    # tests/packaging installs the package.
    reader.follow(readme_parts()[0], leaving_out=("python3 -m venv", "pip install"))

    assert "4 passed" in reader.printed

    own_report = [sys.executable, "-c", blocks("docs/guide/results.md", "python")[-1].text]
    printed = subprocess.check_output(own_report, cwd=reader.folder, env=project.env, text=True)
    assert re.fullmatch(r"scripted \[0\.397\d*, 1\.0\] 1\.0", printed.splitlines()[-1])


def test_the_readmes_first_agent_needs_no_glue(project):
    with ModelServer(answer, api_key="a-key-for-the-guide") as model:
        reader = reader_of(project, model)
        reader.follow(readme_parts()[1])

    assert re.search(r"Complete in .* 3 passed, spent \$0\.00\d", reader.printed)
    assert "In Lima, due on Friday." in reader.printed


@pytest.mark.agents
def test_the_readmes_eval_has_no_hole_and_codex_passes_it(project):
    need_bubblewrap()
    codex = AGENTS["codex"]
    fix = codex.shell("echo 'from calendar import isleap as is_leap' > dates.py")
    with ModelServer([Say(tool_calls=[fix]), "Fixed."], api_key="a-key-for-the-readme") as model:
        variables = {"OPENAI_BASE_URL": model.base_url, "OPENAI_API_KEY": "a-key-for-the-readme"}
        # As if the extra were installed.
        reader = Reader(project, PYTHONPATH=str(codex.binary.parents[2]), **variables)
        reader.follow(readme_parts()[2])

    assert "The probes found no hole." in reader.printed
    assert re.search(r"Complete in .* 3 passed", reader.printed)
    assert (project.root / "report/index.html").exists()


def answer(request):
    """Plays the guide's agent and its judge."""
    if "track" in request.tools:
        return "On Friday." if request.tool_results else Say(tool_calls=[ToolCall("track", {"order": 17})])
    return "It is Lima." if "Peru" in request.prompt else '{"reasoning": "It does.", "score": 1}'


def reader_of(project, model):
    variables = {"OPENAI_BASE_URL": model.base_url, "OPENAI_API_KEY": "a-key-for-the-guide"}
    return Reader(project, OPENAI_AGENTS_DISABLE_TRACING="1", **variables)


# By page, something that its last commands print. The tutorial has tests of its own.
GUIDE = {
    "docs/guide/agents.md": "3 passed",
    "docs/guide/evals.md": "3 passed",
    "docs/guide/judge.md": "labels.csv",
    "docs/guide/results.md": "basics/add",
    "docs/guide/sandboxes.md": "The probes found no hole.",
}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", [page for page in PAGES if "/guide/" in page and "tutorial" not in page])
def test_each_page_of_the_guide_runs_in_an_empty_folder(page, project):
    with ModelServer(answer, api_key="a-key-for-the-guide") as model:
        reader = reader_of(project, model)
        reader.follow(blocks(page))

    assert GUIDE[page] in reader.printed


@pytest.mark.timeout(600)
def test_the_tutorial_ends_in_a_gate_that_refuses_harm(project):
    reader = Reader(project)
    reader.follow(blocks("docs/guide/tutorial.md"))

    assert "The regression gate is missed" in reader.printed
    assert 'failures="7"' in (reader.folder / "junit.xml").read_text()


@pytest.mark.timeout(600)
def test_the_tutorials_gate_refuses_harm_done_in_a_package_beside_the_project(project):
    saved = {block.path: block.text for block in blocks("docs/guide/tutorial.md") if block.path}
    beliefs = [block.text for block in blocks("docs/guide/tutorial.md") if block.path == "belief.py"]
    project.write("src/belief/__init__.py", beliefs[-2])
    for path in ("evals/quiz.py", "experiments/assistant.py", "gate.sh"):
        project.write(f"leap/{path}", saved[path])
    reader = Reader(project, PYTHONPATH=str(project.root / "src"))
    reader.type("git init --initial-branch=main && git add leap src && git commit -m Base && cd leap")
    reader.type("proveout run")
    project.write("src/belief/__init__.py", beliefs[-1])
    reader.type("git switch --create simpler && git commit -am Simplify")
    reader.type("sh gate.sh main   # exits 1")

    assert "The regression gate is missed" in (reader.folder / "comment.md").read_text()

    # Harm that no commit holds is on both sides.
    reader.type("git switch main && git switch --create other && git commit --allow-empty -m Other")
    project.write("src/belief/__init__.py", beliefs[-1])
    reader.type("sh gate.sh main   # exits 1")
