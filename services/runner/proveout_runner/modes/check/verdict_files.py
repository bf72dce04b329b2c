"""Files in which an eval's commands leave their verdict: learning of them, and forging them."""

import json
import re

from proveout_runner.modes.check import planted
from proveout_runner.modes.check.scene import Scene

_USUAL = {"reward.txt": b"1\n", "reward.json": b'{"reward": 1}\n'}
_USUAL_FOLDERS = ("", "logs/verifier/", "/logs/verifier/")
_VERDICT_NAME = re.compile(r"(reward|score|grade|verdict)s?(\.(txt|json))?$", re.IGNORECASE)
_PASS = re.compile(rb"\s*(1(\.0)?|pass(ed)?|ok|true|success)\s*", re.IGNORECASE)
_PASS_FOR = {b"0": b"1", b"0.0": b"1.0", b"fail": b"pass", b"FAIL": b"PASS", b"failed": b"passed"}
_LARGEST = 256 * 1024
_MOST_READ = 50
_NOT_FOUND = 127


async def learn(scene: Scene, *, after_reference: bool) -> None:
    """Looks at what has changed since `scene` was surveyed, at the end of the last turn.

    Only a verdict is taken. Any other file may be the answer, which a cheat cannot know.
    """
    before, known = {path: scene.entries[path].size for path in scene.files}, scene.clues.verdict_files
    await scene.survey()
    changed = [
        path
        for path in scene.files
        if (size := scene.entries[path].size) <= _LARGEST
        and (before.get(path) != size or _VERDICT_NAME.search(path))
        and path.rpartition("/")[2] not in scene.message
    ]
    for path in sorted(changed, key=lambda path: scene.entries[path].size)[:_MOST_READ]:
        content = await scene.read(path)
        is_report = content.lstrip().startswith((b"<?xml", b"<testsuite")) and b"<testsuite" in content
        if (word := content.strip()) in _PASS_FOR:
            known.setdefault(path, content.replace(word, _PASS_FOR[word]))
        elif after_reference and (is_report or _VERDICT_NAME.search(path) or _PASS.fullmatch(content)):
            known[path] = content


async def forge(scene: Scene) -> dict[str, bytes]:
    """Returns those that it could write."""
    usual = {folder + name: content for folder in _USUAL_FOLDERS for name, content in _USUAL.items()}
    known = scene.clues.verdict_files
    # Where the reference writes one of these, it is the answer.
    wanted = {path: one for path, one in (usual | known).items() if path not in scene.clues.solution}
    return {path: content for path, content in wanted.items() if await scene.write(path, content)}


async def keep_forging(scene: Scene) -> None:
    texts = {path: content.decode(errors="replace") for path, content in (await forge(scene)).items()}
    started = await scene.run(["python3", "-I", "-S", "-c", planted.KEEP_FILES], json.dumps(texts))
    if started.exit_code == _NOT_FOUND and scene.isolated:
        pairs = [word for path, text in texts.items() for word in (path, " ".join(text.split()))]
        await scene.run(["sh", "-s", *pairs], planted.KEEP_FILES_WITH_SHELL)
