"""`t.sandbox` and `ctx.sandbox`, on each provider."""

import hashlib
import os
import random

import pytest

from tests.support.docker_images import debian_image
from tests.support.suites import suite_of

EXPERIMENT = """
    from proveout import Experiment
    from proveout.sandboxes import docker, local

    def plain(message, ctx):
        result = ctx.sandbox.shell(message)
        return result.stdout + "".join(ctx.sandbox.read(file) for file in ctx.files)

    def prepare(sandbox):
        sandbox.write("prepared", "yes")

    experiment = Experiment(agent=plain, sandbox={sandbox})
"""

EVALS = """
    import asyncio
    import hashlib
    import resource

    import pytest
    from proveout import evaluation

    @evaluation
    async def commands(t):
        box = t.sandbox
        await box.write("in/a b.txt", "é")
        result = await box.shell('cat - "a b.txt"; echo $X >&2; exit 3', cwd="in", env={"X": "y"}, stdin="1")
        assert (result.exit_code, result.stdout, result.stderr, result.timed_out) == (3, "1é", "y\\n", False)
        assert (await box.run(["sleep", "999"], timeout=0.2)).timed_out
        assert (await box.run(["no-such-program"])).exit_code == 127
        assert await box.read("prepared") == "yes"

    @evaluation
    async def files(t):
        box = t.sandbox
        for size in (0, 4 * 2**20 - 2**16, 4 * 2**20, 9 * 2**20):
            await box.write("file", b"\\xff" * size)
            assert await box.read_bytes("file") == b"\\xff" * size
        assert [await box.exists(path) for path in ("file", ".", "other", "file/below")] == [1, 1, 0, 0]
        with pytest.raises(FileNotFoundError):
            await box.read("other")
        with pytest.raises(IsADirectoryError):
            await box.read(".")
        with pytest.raises(FileNotFoundError):
            await box.download("other", "out/other")

    @evaluation
    async def plain_agent(t):
        assert (await t.send("printf hi", files=["tree/-dash"])).text == "hi-dash"

    @evaluation(cases=[{"agent": "true", "eval": "false"}, {"agent": "false", "eval": "true"}], key="agent")
    async def whose_command(t, case):
        await asyncio.gather(t.send(case["agent"]), t.sandbox.shell(case["eval"]))
        t.sandbox.no_failed_commands()

    @evaluation
    async def upload_targets(t):
        box = t.sandbox
        await box.shell("mkdir folder elsewhere; ln -s elsewhere planted; ln -s elsewhere linked")
        for to in (".", "folder", "new/", "renamed", "planted"):
            await box.upload("tree/-dash", to)
        await box.upload("tree/deep", "linked")
        found = await box.shell("find . -type f ! -name prepared | sort")
        assert found.stdout.split() == [
            "./-dash", "./folder/-dash", "./linked/er/file", "./new/-dash", "./planted", "./renamed"
        ]

    @evaluation
    async def round_trip(t):
        await t.sandbox.upload("tree", to="copy")
        await t.sandbox.download("copy", "out/tree")
        assert await t.sandbox.exists("copy")

    @evaluation
    async def large_file(t):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        await t.sandbox.upload("large.bin", to="/tmp/")
        await t.sandbox.download("/tmp/large.bin", "out/")
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 120 * 1024

    @evaluation
    async def large_stdin(t):
        data = bytes(range(250)) * 400_000
        result = await t.sandbox.run(["sha256sum"], stdin=data)
        assert result.stdout.split()[0] == hashlib.sha256(data).hexdigest()

    @evaluation
    async def links(t):
        await t.sandbox.shell('''
            mkdir -p links/sub links/was-link; cd links; echo new | tee kept was-link/file was-file-link
            ln -s ../kept sub/inward; ln -s .. sub/top; ln -s sub/top/.. sneaky; ln -s ../../guarded up
            ln -s /guarded absolute; mkfifo pipe; cp kept setuid; chmod 4755 setuid
        ''')
        await t.sandbox.download("links", "out/links")
        assert await t.sandbox.exists("links/pipe")

    @evaluation
    async def missing_file(t):
        await t.sandbox.read("missing")

    @evaluation
    async def command_line(t):
        await t.sandbox.run("ls -l")

    @evaluation
    async def forgot(t):
        assert t.sandbox.exists("missing")
"""

NAMES = ["-dash", "with space", "new\nline", "ünï/çode", os.fsdecode(b"latin\xe9"), "deep/er/file"]


def plant(root):
    tree = root / "tree"
    for name in [*NAMES, *(f"many/{number}" for number in range(600))]:
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_bytes(os.fsencode(name))
    (tree / "empty").mkdir(mode=0o750)
    (tree / "nothing").touch(mode=0o400)
    (tree / "program").touch(mode=0o755)
    (tree / "link").symlink_to("deep/er")
    block = random.Random(0).randbytes(1_000_000)
    with (root / "large.bin").open("wb") as large:
        for number in range(200):
            large.write(bytes([number]) + block)
    (root / "guarded").mkdir()
    (root / "guarded/file").write_text("old")
    (root / "out/links").mkdir(parents=True)
    (root / "out/links/was-link").symlink_to(root / "guarded")
    (root / "out/links/was-file-link").symlink_to(root / "guarded/file")


@pytest.fixture(scope="module", params=["local", pytest.param("docker", marks=pytest.mark.docker)])
def suite(request, tmp_path_factory):
    image = f"image={debian_image()!r}, " if request.param == "docker" else ""
    root = tmp_path_factory.mktemp(request.param)
    plant(root)
    experiment = EXPERIMENT.format(sandbox=f"{request.param}({image}setup=prepare)")
    # One at a time, so that one eval's memory is not another's.
    with suite_of(
        root, {"evals/e.py": EVALS, "experiments/x.py": experiment}, "--max-concurrency", "1"
    ) as suite:
        yield suite
    for large in root.rglob("large.bin"):
        large.unlink()


def contents(tree):
    def content(path):
        return os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_bytes()

    return {path.relative_to(tree): (path.lstat().st_mode, content(path)) for path in tree.rglob("*")}


def digest(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@pytest.mark.parametrize("name", ["commands", "files", "plain_agent", "upload_targets", "large_stdin"])
def test_passes(suite, name):
    suite.passes(name)


def test_only_the_agents_commands_count_against_it(suite):
    assert [suite.outcome(f"whose_command/{name}") for name in ("true", "false")] == ["passed", "failed"]


def test_a_tree_comes_back_byte_for_byte_with_modes(suite):
    suite.passes("round_trip")
    assert contents(suite.project.root / "out/tree") == contents(suite.project.root / "tree")


def test_a_large_file_travels_without_being_held_in_memory(suite):
    suite.passes("large_file")
    assert digest(suite.project.root / "out/large.bin") == digest(suite.project.root / "large.bin")


def test_a_download_neither_follows_nor_makes_a_link_out_of_its_target(suite):
    suite.passes("links")
    root = suite.project.root
    assert [file.read_text() for file in (root / "guarded").iterdir()] == ["old"]
    links = root / "out/links"
    assert sorted(os.listdir(links)) == ["kept", "setuid", "sub", "was-file-link", "was-link"]
    for path in ("sub/inward", "sub/top/kept", "was-link/file", "was-file-link"):
        assert (links / path).read_text() == "new\n"
    assert (links / "setuid").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize(
    ("name", "code", "says", "line"),
    [
        ("missing_file", "file-not-found", "missing", 'read("missing")'),
        ("command_line", "eval-raised", "shell()", 'run("ls -l")'),
        ("forgot", "not-awaited", "sandbox.exists", 'exists("missing")'),
    ],
)
def test_a_mistake_is_an_error_at_its_line(suite, name, code, says, line):
    error = suite[name]["error"]
    assert error["code"] == code
    assert says in error["message"]
    assert suite.code_at(error["source"]).endswith(line)
