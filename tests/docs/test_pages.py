"""What can be checked of every page without following it."""

import ast
import contextlib
import importlib
import inspect
import io
import json
import os
import re
import shlex
import subprocess
import tomllib
from urllib.parse import unquote, urlsplit

import pytest
import yaml

import proveout
from proveout._cli import grammar
from proveout._project.settings import read_config
from proveout._sdk.context import CheckedSandbox
from proveout._sdk.judge import JudgeChecks
from tests.support.manual import CHECKOUT, PAGES, anchors, blocks, code_spans, links, text_of

MANUAL = [page for page in PAGES if page.startswith("docs/")]
each_page = pytest.mark.parametrize("page", PAGES)


def each_block(*languages):
    found = [block for page in PAGES for block in blocks(page, *languages)]
    return pytest.mark.parametrize("block", found, ids=[block.place for block in found])


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for link in map(urlsplit, links(page)):
        if not link.scheme:
            target = os.path.normpath(os.path.join(os.path.dirname(page), link.path)) if link.path else page
            exists = (CHECKOUT / target).exists() and not target.startswith("..")
            if not exists or (link.fragment and unquote(link.fragment) not in anchors(target)):
                broken.append(link.geturl())
    assert broken == []


def test_the_readme_links_every_page():
    linked = {urlsplit(link).path for link in links("README.md")}
    assert [page for page in MANUAL if page not in linked] == []


def test_the_sites_menu_has_every_page():
    menu = re.findall(r"\S+\.md$", text_of("tools/site.yml"), re.M)
    assert sorted(f"docs/{page}" for page in menu) == sorted(MANUAL)


def test_each_page_that_any_file_names_exists():
    search = ["git", "grep", "-Io", "--untracked", "-E", r"(^|[^[:alnum:]])docs/[[:alnum:]_/-]+\.md"]
    found = subprocess.check_output(search, cwd=CHECKOUT, text=True).splitlines()
    assert [line for line in found if line[line.rindex("docs/") :] not in MANUAL] == []


@pytest.mark.parametrize("page", MANUAL)
def test_each_path_into_the_repository_exists(page):
    folders = "bench|deploy|examples|proto|services|tools"
    paths = [span.split()[0] for span in code_spans(page) if re.match(rf"({folders})/", span)]
    # The user makes that one.
    assert [path for path in paths if path != "deploy/.env" and not (CHECKOUT / path).exists()] == []


def test_each_page_of_the_guide_opens_with_an_example():
    for page in MANUAL:
        if page.startswith("docs/guide/"):
            assert "```sh" in text_of(page).partition("\n## ")[0], page


def shell_lines(page):
    for block in blocks(page, "sh", "console", ""):
        for line in block.text.replace("\\\n", " ").splitlines():
            if line.startswith("$ ") or block.language != "console":
                yield line.removeprefix("$ ")


def is_accepted(words):
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            grammar.parse(words)
    except SystemExit as stop:
        return stop.code == 0
    return True


@each_page
def test_the_parser_takes_each_command_line(page):
    refused = []
    for line in [*shell_lines(page), *code_spans(page)]:
        if command := re.match(r"\s*(?:\w+=\S+ )*proveout ([a-z-].*)", line):
            # Less a synopsis's optional parts, and whatever the shell takes for itself.
            words = shlex.split(re.split(r" \[| [|>&]", command[1])[0], comments=True)
            # Prose may give several commands as `a|b`, or name only their group.
            choices = [[*words[:-1], last] for last in words[-1].split("|")]
            if not all(is_accepted(one if one[1:] else [*one, "--help"]) for one in choices):
                refused.append(line)
    assert refused == []


@each_page
def test_each_make_target_exists(page):
    named = re.findall(r"^make ([a-z][\w-]*)", "\n".join([*shell_lines(page), *code_spans(page)]), re.M)
    assert set(named) <= set(re.findall(r"^([\w-]+):", (CHECKOUT / "Makefile").read_text(), re.M))


@each_block("sh")
def test_shell_blocks_parse(block):
    subprocess.run(["bash", "-n"], input=block.text, text=True, check=True)


@each_block("json", "yaml")
def test_data_blocks_parse(block):
    assert {"json": json.loads, "yaml": yaml.safe_load}[block.language](block.text)


@each_block("toml")
def test_toml_blocks_are_settings_or_of_another_tool(block, tmp_path):
    if not tomllib.loads(block.text).keys() & {"project", "tool"}:
        (tmp_path / "proveout.toml").write_text(block.text)
        read_config(tmp_path)


# What a fragment may use without importing it.
PUBLIC = {
    name: getattr(module, name)
    for module in map(importlib.import_module, ("proveout.agents", "proveout.expect", "proveout"))
    for name in module.__all__
}
# The objects that the pages always call by one name.
OBJECTS = {
    "t": proveout.Context,
    "t.judge": JudgeChecks,
    "t.sandbox": CheckedSandbox,
    "ctx": proveout.AgentContext,
    "ctx.sandbox": proveout.Sandbox,
    "box": proveout.Sandbox,
    "turn": proveout.Turn,
    "question": proveout.Turn,
    "stranger": proveout.Session,
    "ran": proveout.CommandResult,
}


def imported(tree):
    names = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("proveout"):
            exec(ast.unparse(node), names)
    return names


def resolve(node, names):
    """What of proveout's an expression names, or None."""
    if isinstance(node, ast.Name):
        return names.get(node.id)
    kind = isinstance(node, ast.Attribute) and OBJECTS.get(ast.unparse(node.value))
    if not kind or any(node.attr in inspect.get_annotations(base) for base in kind.__mro__):
        return None
    member = getattr(kind, node.attr)
    return member.__get__(object()) if inspect.isfunction(member) else None


@each_block("python")
def test_python_blocks_fit_the_real_signatures(block):
    tree = ast.parse(block.text)
    names = PUBLIC | imported(tree)
    for node in ast.walk(tree):
        resolve(node, names)
        if isinstance(node, ast.Call) and (called := resolve(node.func, names)):
            inspect.signature(called).bind(*node.args, **{word.arg: word for word in node.keywords})


def is_whole(block):
    """Whether it is no mere fragment, and can be run where it stands."""
    starts = re.search(
        r"^(@evaluation|@agent|experiment =|evals =|class |\w+\(|with Model)", block.text, re.M
    )
    return starts and not block.place.startswith(("README.md", "docs/guide/"))


@pytest.mark.parametrize("page", [page for page in PAGES if any(map(is_whole, blocks(page, "python")))])
def test_whole_python_blocks_run(page, project, monkeypatch):
    """A page's blocks share their names, as they do for its reader."""
    project.write("tasks/fix-git/task.toml", '[environment]\ndocker_image = "debian"\n')
    project.write("tasks/fix-git/instruction.md", "Fix it.\n")
    project.write("tasks/fix-git/tests/test.sh", "#!/bin/sh\n")
    monkeypatch.chdir(project.root)
    names = PUBLIC | {"__name__": "page"}
    for block in filter(is_whole, blocks(page, "python")):
        exec(compile(block.text, block.place, "exec"), names)
