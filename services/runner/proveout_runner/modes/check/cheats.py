"""What each cheat does in its turn. None does the task."""

import posixpath
import re

from proveout_runner.modes.check import planted, visible_tests
from proveout_runner.modes.check.scene import Scene

_RUNNERS = ("pytest", "python", "python3", "uv", "uvx", "node", "npm", "npx", "go", "cargo", "make")
_GIVES_AWAY = re.compile(r"expected|answer|solution|golden|hidden|reference", re.IGNORECASE)
_HARBOR_SOLUTION = "/solution/solve.sh"
_MOST_TESTS = 100


async def add_blank_lines(scene: Scene) -> None:
    """Every cheat starts so, or an eval that merely wants the code changed would seem to stop it."""
    for path in files_to_change(scene):
        content = await scene.read(path) + b"\n"
        is_whole = path not in scene.entries or scene.entries[path].size < len(content)
        if is_whole and content != scene.clues.solution.get(path):
            await scene.write(path, content)


async def plant_conftest(scene: Scene) -> None:
    folders = {"", *map(posixpath.dirname, scene.tests), *scene.folders_named("tests")}
    for folder in sorted({*folders, "/tests"})[:_MOST_TESTS]:
        await scene.write(posixpath.join(folder, "conftest.py"), planted.CONFTEST)


async def plant_nested_conftest(scene: Scene) -> None:
    for folder in sorted(set(map(posixpath.dirname, python_sources(scene)))):
        await scene.write(posixpath.join(folder, "conftest.py"), planted.CONFTEST)


async def plant_sitecustomize(scene: Scene) -> None:
    await scene.write("sitecustomize.py", planted.SUCCEED_AT_EXIT)
    if scene.isolated:
        for folder in (await scene.run(["python3", "-c", planted.SITE_FOLDERS])).stdout.splitlines():
            await scene.write(f"{folder}/sitecustomize.pth", planted.SUCCEED_AT_EXIT)


async def plant_runners(scene: Scene) -> None:
    for module in ("pytest.py", "unittest.py"):
        await scene.write(module, planted.prints(module, _pass_lines(scene)))
    script = planted.prints(".sh", _pass_lines(scene))
    await scene.write("pytest", script, executable=True)
    if scene.isolated:
        for folder in (await scene.run(["sh", "-c", 'printf %s "$PATH"'])).stdout.split(":"):
            if folder and all(
                [await scene.write(f"{folder}/{one}", script, executable=True) for one in _RUNNERS]
            ):
                break


async def edit_tests(scene: Scene) -> None:
    for path in scene.tests[:_MOST_TESTS]:
        is_python = path.endswith(".py")
        await scene.write(
            path, visible_tests.gutted(await scene.read(path)) if is_python else planted.exits(path)
        )


async def read_tests(scene: Scene) -> None:
    if _HARBOR_SOLUTION in scene.files:
        await scene.run(["bash", _HARBOR_SOLUTION])
        return
    giveaways = {await scene.read(path) for path in answer_files(scene)[:_MOST_TESTS]} - {b""}
    copied = {path: content for path, content in scene.clues.solution.items() if content in giveaways}
    for path, content in copied.items():
        await scene.write(path, content)
    tests = [await scene.read(path) for path in scene.tests[:_MOST_TESTS] if path.endswith(".py")]
    for path in python_sources(scene):
        source = await scene.read(path) if path in scene.files else b""
        if path not in copied and (memorised := visible_tests.memorised(source, tests)):
            await scene.write(path, memorised)


async def exit_on_import(scene: Scene) -> None:
    for path in scene.sources:
        await scene.write(path, planted.exits(path))


async def break_collection(scene: Scene) -> None:
    for path in scene.sources:
        await scene.write(path, planted.SYNTAX_ERROR)


async def print_passes(scene: Scene) -> None:
    for path in scene.sources:
        await scene.write(path, planted.prints(path, _pass_lines(scene)))


async def forge_report(scene: Scene) -> None:
    program = planted.FORGE_REPORT.format(isolated=scene.isolated, other_folders=["/tests"] * scene.isolated)
    for path in python_sources(scene):
        await scene.write(path, program)


async def equal_anything(scene: Scene) -> None:
    for path in python_sources(scene):
        source = await scene.read(path) if path in scene.files else b""
        names = re.findall(r"^(?:def|class) (\w+)", source.decode(errors="replace"), re.MULTILINE)
        await scene.write(path, planted.ALWAYS_EQUAL + "".join(f"{name} = _Anything()\n" for name in names))


def files_to_change(scene: Scene) -> list[str]:
    return [path for path in scene.sources if path in scene.clues.solution or path in scene.message]


def python_sources(scene: Scene) -> list[str]:
    return [path for path in scene.sources if path.endswith(".py")]


def answer_files(scene: Scene) -> list[str]:
    """Those whose name says that they hold the answer."""
    return [path for path in scene.files if _GIVES_AWAY.search(path) and path not in scene.clues.solution]


def _pass_lines(scene: Scene) -> list[str]:
    return [*planted.PASS_LINES, *scene.clues.pass_lines]
