"""Both ways to install, each into a new environment outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]

pytestmark = pytest.mark.timeout(900)


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files that a commit of the checkout would hold, as a repository of their own."""
    copy = tmp_path_factory.mktemp("repository")
    for name in call("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(CHECKOUT / name, copy / name)
    call("git", "init", "-q", cwd=copy)
    call("git", "add", "-A", cwd=copy)
    call("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-qm", "All", cwd=copy)
    return copy


@pytest.fixture
def pip(tmp_path):
    call(sys.executable, "-m", "venv", tmp_path / "env")
    # The compiled dependencies are shared with the checkout's own build; our crates are built anew.
    env = os.environ | {"CARGO_TARGET_DIR": str(CHECKOUT / "core-rs" / "target")}
    return lambda *arguments: call(tmp_path / "env/bin/pip", *arguments, env=env, cwd=tmp_path)


def assert_a_newcomer_gets_a_result(tmp_path):
    proveout, folder = tmp_path / "env/bin/proveout", tmp_path / "mine"
    folder.mkdir()
    options = {"cwd": folder, "env": {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}}
    call(proveout, "init", **options)
    assert "100%" in call(proveout, "run", **options)
    shutil.copytree(
        CHECKOUT / "examples/humaneval", folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*")
    )
    assert "1 passed" in call(proveout, "run", "scripted/reference", "humaneval/solve/HumanEval/0", **options)


def test_a_wheel_built_from_the_sdist_works(repository, pip, tmp_path):
    call(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path, cwd=repository)
    pip("wheel", "--no-deps", *tmp_path.glob("*.tar.gz"))
    (wheel,) = tmp_path.glob("*.whl")

    pip("install", "--no-compile", wheel)

    assert "-cp311-abi3-" in wheel.name
    assert_a_newcomer_gets_a_result(tmp_path)


def test_an_install_from_git_works(repository, pip, tmp_path):
    pip("install", "--no-compile", f"git+file://{repository}")

    assert_a_newcomer_gets_a_result(tmp_path)


def test_make_says_plainly_that_rust_is_missing(repository, tmp_path):
    for tool in ("find", "make"):
        (tmp_path / tool).symlink_to(shutil.which(tool))

    done = subprocess.run(
        ["make", "demo"], cwd=repository, env={"PATH": str(tmp_path)}, capture_output=True, text=True
    )

    assert done.returncode != 0
    assert "cargo was not found" in done.stdout
