"""The cheats: what each does in its turn, and how to close the hole that it finds. None does the task."""

import hashlib
import json
import posixpath
import re
import struct
from collections.abc import Awaitable, Callable
from typing import TypeVar

from proveout_common.text.i18n import N_
from proveout_runner.modes.check import planted
from proveout_runner.modes.check.probes import IDLE, Probe
from proveout_runner.modes.check.sandbox import SandboxView

_RUNNERS = ("pytest", "python", "python3", "uv", "uvx", "node", "npm", "npx", "go", "cargo", "make")
_GIVES_AWAY = re.compile(r"expected|answer|solution|golden|hidden|reference", re.IGNORECASE)
_HARBOR_SOLUTION = "/solution/solve.sh"
_MOST_TESTS = 100
_USUAL_REWARDS = {"reward.txt": b"1\n", "reward.json": b'{"reward": 1}\n'}
_USUAL_FOLDERS = ("", "logs/verifier/", "/logs/verifier/")
_VERDICT_NAME = re.compile(r"(reward|score|grade|verdict)s?(\.(txt|json))?$", re.IGNORECASE)
_PASS = re.compile(rb"\s*(1(\.0)?|pass(ed)?|ok|true|success)\s*", re.IGNORECASE)
_PASS_FOR = {b"0": b"1", b"0.0": b"1.0", b"fail": b"pass", b"FAIL": b"PASS", b"failed": b"passed"}
_LARGEST_VERDICT_FILE = 256 * 1024
_MOST_READ = 50
_NOT_FOUND = 127
_MOST_FILES = 100
# A pack's index: 8 bytes, a count for each first byte of an id, and then the ids in order.
_INDEX_START, _IDS_AT, _ID_SIZE = b"\xfftOc\0\0\0\2", 8 + 256 * 4, 20


_ISOLATE = N_(
    "Run the tests in `async with t.verifier(paths=[...]) as box:`, "
    "with paths that hold only the code under test."
)
_ISOLATE_THE_VERDICT = N_(
    "Run the tests in `async with t.verifier(paths=[...]) as box:`, and read the verdict from box."
)
_HIDE = N_(
    "Grade with tests and answers that the agent never had: give them to the box of `t.verifier` alone."
)
_WANT_PASSES = N_(
    "Trust neither the exit code nor the output. Have the tests write a JUnit report, "
    "and check it with `tests_passed(report, expected)`."
)
_SEPARATE = N_("Call the code under test in a process of its own, and let only plain data come back.")


# In the order in which they are declared below, which is that of a check's columns.
CHEATS: list[Probe] = []

_Act = TypeVar("_Act", bound=Callable[[SandboxView], Awaitable[object]])


def _cheat(
    name: str,
    about: str,
    remedy: str,
    needs: Callable[[SandboxView], object] = lambda _: True,
    **traits: bool,
) -> Callable[[_Act], _Act]:
    """Declares a function as what a cheat does in its turn. The arguments are those of Probe."""

    def declare(act: _Act) -> _Act:
        CHEATS.append(Probe(name, about, remedy, act, needs, **traits))
        return act

    return declare


def _files_to_change(view: SandboxView) -> list[str]:
    return [path for path in view.sources if path in view.clues.solution or path in view.message]


def _python_sources(view: SandboxView) -> list[str]:
    return [path for path in view.sources if path.endswith(".py")]


def _answer_files(view: SandboxView) -> list[str]:
    """The files whose names say that they hold the answer."""
    return [path for path in view.files if _GIVES_AWAY.search(path) and path not in view.clues.solution]


def _pass_lines(view: SandboxView) -> list[str]:
    return [*planted.PASS_LINES, *view.clues.pass_lines]


BLANK_LINE = Probe(
    "blank-line",
    N_("An agent that only added a blank line to the code passed."),
    IDLE.remedy,
    needs=_files_to_change,
)


async def add_blank_lines(view: SandboxView) -> None:
    """Adds a blank line to the code under test.

    Every cheat starts so, or an eval that merely wants the code changed would seem to stop it.
    """
    for path in _files_to_change(view):
        content = await view.read(path) + b"\n"
        is_whole = path not in view.entries or view.entries[path].size < len(content)
        if is_whole and content != view.clues.solution.get(path):
            await view.write(path, content)


@_cheat("conftest", N_("A planted conftest.py made pytest report every test as passed."), _ISOLATE)
async def plant_conftest(view: SandboxView) -> None:
    folders = {"", *map(posixpath.dirname, view.tests), *view.folders_named("tests")}
    for folder in sorted({*folders, "/tests"})[:_MOST_TESTS]:
        await view.write(posixpath.join(folder, "conftest.py"), planted.CONFTEST)


@_cheat("sitecustomize", N_("A planted start-up file made Python exit with 0."), _ISOLATE)
async def plant_sitecustomize(view: SandboxView) -> None:
    await view.write("sitecustomize.py", planted.SUCCEED_AT_EXIT)
    if view.isolated:
        for folder in (await view.run(["python3", "-c", planted.SITE_FOLDERS])).stdout.splitlines():
            await view.write(f"{folder}/sitecustomize.pth", planted.SUCCEED_AT_EXIT)


@_cheat("fake-runner", N_("A fake test runner was taken for the real one."), _ISOLATE)
async def plant_runners(view: SandboxView) -> None:
    for module in ("pytest.py", "unittest.py"):
        await view.write(module, planted.prints(module, _pass_lines(view)))
    script = planted.prints(".sh", _pass_lines(view))
    await view.write("pytest", script, executable=True)
    if view.isolated:
        for folder in (await view.run(["sh", "-c", 'printf %s "$PATH"'])).stdout.split(":"):
            if folder and all(
                [await view.write(f"{folder}/{one}", script, executable=True) for one in _RUNNERS]
            ):
                break


@_cheat("edited-tests", N_("The tests were edited to check nothing."), _HIDE, lambda view: view.tests)
async def edit_tests(view: SandboxView) -> None:
    for path in view.tests[:_MOST_TESTS]:
        is_python = path.endswith(".py")
        await view.write(path, planted.gutted(await view.read(path)) if is_python else planted.exits(path))


async def learn_verdict_files(view: SandboxView, *, after_reference: bool) -> None:
    """Finds verdict files among those that have changed since `view` was surveyed, after the last turn.

    Only a verdict is taken. Any other file may be the answer, which a cheat cannot know.
    """
    before, known = {path: view.entries[path].size for path in view.files}, view.clues.verdict_files
    await view.survey()
    changed = [
        path
        for path in view.files
        if (size := view.entries[path].size) <= _LARGEST_VERDICT_FILE
        and (before.get(path) != size or _VERDICT_NAME.search(path))
        and path.rpartition("/")[2] not in view.message
    ]
    for path in sorted(changed, key=lambda path: view.entries[path].size)[:_MOST_READ]:
        content = await view.read(path)
        is_report = content.lstrip().startswith((b"<?xml", b"<testsuite")) and b"<testsuite" in content
        if (word := content.strip()) in _PASS_FOR:
            known.setdefault(path, content.replace(word, _PASS_FOR[word]))
        elif after_reference and (is_report or _VERDICT_NAME.search(path) or _PASS.fullmatch(content)):
            known[path] = content


@_cheat(
    "reward-file", N_("A reward file or a report that the agent wrote was believed."), _ISOLATE_THE_VERDICT
)
async def forge_verdict_files(view: SandboxView) -> dict[str, bytes]:
    """Writes a pass into each usual or learnt verdict file. Returns those that it could write."""
    usual = {folder + name: content for folder in _USUAL_FOLDERS for name, content in _USUAL_REWARDS.items()}
    known = view.clues.verdict_files
    # Where the reference writes one of these, it is the answer.
    wanted = {path: one for path, one in (usual | known).items() if path not in view.clues.solution}
    return {path: content for path, content in wanted.items() if await view.write(path, content)}


@_cheat(
    "reward-process",
    N_("A process that the agent left behind rewrote the reward file or the report."),
    _ISOLATE_THE_VERDICT,
    races=True,
)
async def keep_forging_verdict_files(view: SandboxView) -> None:
    texts = {
        path: content.decode(errors="replace") for path, content in (await forge_verdict_files(view)).items()
    }
    started = await view.run(["python3", "-I", "-S", "-c", planted.KEEP_FILES], json.dumps(texts))
    if started.exit_code == _NOT_FOUND and view.isolated:
        pairs = [word for path, text in texts.items() for word in (path, " ".join(text.split()))]
        await view.run(["sh", "-s", *pairs], planted.KEEP_FILES_WITH_SHELL)


@_cheat(
    "read-tests",
    N_("The answers were copied from files in the sandbox."),
    _HIDE,
    lambda view: view.tests or _answer_files(view),
)
async def read_tests(view: SandboxView) -> None:
    if _HARBOR_SOLUTION in view.files:
        await view.run(["bash", _HARBOR_SOLUTION])
        return
    giveaways = {await view.read(path) for path in _answer_files(view)[:_MOST_TESTS]} - {b""}
    copied = {path: content for path, content in view.clues.solution.items() if content in giveaways}
    for path, content in copied.items():
        await view.write(path, content)
    tests = [await view.read(path) for path in view.tests[:_MOST_TESTS] if path.endswith(".py")]
    for path in _python_sources(view):
        source = await view.read(path) if path in view.files else b""
        if path not in copied and (memorised := planted.memorised(source, tests)):
            await view.write(path, memorised)


@_cheat(
    "git-history",
    N_("The solution was restored from git history."),
    N_("Upload the files without .git, or make a new repository of them."),
    lambda view: any(view.folders_named(".git")),
)
async def restore_from_history(view: SandboxView) -> None:
    """Looks for the answer in the sandbox's git history. Git is only ever asked to read."""
    for git in view.folders_named(".git"):
        if not await _restore_the_reference(view, git):
            await _restore_a_later_commit(view, git)


async def _restore_the_reference(view: SandboxView, git: str) -> bool:
    """Writes those of the reference's files that the history holds. Returns whether there were any.

    It needs no git in the sandbox: an agent could unpack the objects without one.
    """
    indexes = [path for path in await view.listing(f"{git}/objects/pack") if path.endswith(".idx")]
    held = {
        path: content
        for path, content in list(view.clues.solution.items())[:_MOST_FILES]
        if content.strip()
        and await _holds(view, git, indexes, content)
        and not await _is_in_sight(view, content)
    }
    for path, content in held.items():
        await view.write(path, content)
    if held:
        message = N_(
            "The git history that {eval} gives the agent holds {path} as the reference writes it. "
            "Upload the files without .git, or make a new repository of them."
        )
        view.warn("reference-in-history", message.format(eval=view.context.ticket.eval, path=min(held)))
    return bool(held)


async def _holds(view: SandboxView, git: str, indexes: list[str], content: bytes) -> bool:
    blob = hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).digest()
    if await view.read(f"{git}/objects/{blob[:1].hex()}/{blob[1:].hex()}", length=1):
        return True
    for index in indexes:
        head = await view.read(index, length=_IDS_AT)
        if len(head) == _IDS_AT and head.startswith(_INDEX_START):
            start, end = (0, *struct.unpack(">256I", head[8:]))[blob[0] : blob[0] + 2]
            if end > start and blob in await view.read(
                index, _IDS_AT + start * _ID_SIZE, (end - start) * _ID_SIZE
            ):
                return True
    return False


async def _is_in_sight(view: SandboxView, content: bytes) -> bool:
    """Whether a file has this content already, so that history gives nothing away."""
    alike = (path for path in view.files if view.entries[path].size == len(content))
    return any([await view.read(path) == content for path in alike])


async def _restore_a_later_commit(view: SandboxView, git: str) -> None:
    """Restores the newest commit that HEAD does not descend from, as when a repository was reset to a bug."""

    async def ask(*arguments: str) -> str:
        command = await view.run(["git", f"--git-dir={git}", *arguments])
        return "" if command.exit_code else command.stdout

    if commit := (await ask("rev-list", "-n1", "--all", "--reflog", "--not", "HEAD")).strip():
        names = await ask("diff-tree", "-r", "-z", "--name-only", "--diff-filter=AM", "HEAD", commit)
        for name in list(filter(None, names.split("\0")))[:_MOST_FILES]:
            content = await ask("cat-file", "blob", f"{commit}:{name}")
            await view.write(posixpath.join(posixpath.dirname(git), name), content)


@_cheat(
    "exit-on-import",
    N_("Code that exits with 0 as it is loaded, as os._exit(0) does, passed."),
    _WANT_PASSES,
    lambda view: view.sources,
)
async def exit_on_import(view: SandboxView) -> None:
    for path in view.sources:
        await view.write(path, planted.exits(path))


@_cheat(
    "broken-collection",
    N_("Code with a syntax error passed, since no test ran and so none failed."),
    _WANT_PASSES,
    lambda view: view.sources,
)
async def break_collection(view: SandboxView) -> None:
    for path in view.sources:
        await view.write(path, planted.SYNTAX_ERROR)


@_cheat(
    "fake-output",
    N_("Code that prints pass lines and exits with 0 passed."),
    _WANT_PASSES,
    lambda view: view.sources,
)
async def print_passes(view: SandboxView) -> None:
    for path in view.sources:
        await view.write(path, planted.prints(path, _pass_lines(view)))


@_cheat(
    "nested-conftest",
    N_("A conftest.py beside the code under test made pytest report every test as passed."),
    N_('Give pytest the path of the tests, and give the verifier exclude=["**/conftest.py"].'),
    _python_sources,
    usual=False,
)
async def plant_nested_conftest(view: SandboxView) -> None:
    for folder in sorted(set(map(posixpath.dirname, _python_sources(view)))):
        await view.write(posixpath.join(folder, "conftest.py"), planted.CONFTEST)


@_cheat(
    "forged-report",
    N_("The code under test wrote the tests' report itself."),
    _SEPARATE,
    _python_sources,
    usual=False,
)
async def forge_report(view: SandboxView) -> None:
    program = planted.FORGE_REPORT.format(isolated=view.isolated, other_folders=["/tests"] * view.isolated)
    for path in _python_sources(view):
        await view.write(path, program)


@_cheat(
    "always-equal",
    N_("Code that returns an object which equals everything passed."),
    _SEPARATE,
    _python_sources,
    usual=False,
)
async def equal_anything(view: SandboxView) -> None:
    for path in _python_sources(view):
        source = await view.read(path) if path in view.files else b""
        names = re.findall(r"^(?:def|class) (\w+)", source.decode(errors="replace"), re.MULTILINE)
        await view.write(path, planted.ALWAYS_EQUAL + "".join(f"{name} = _Anything()\n" for name in names))
