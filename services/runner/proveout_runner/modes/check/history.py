"""Looks for the answer in a sandbox's git history. Git is only ever asked to read."""

import hashlib
import posixpath
import struct

from proveout_common.text.i18n import N_
from proveout_runner.modes.check.scene import Scene

_MOST_FILES = 100
# A pack's index: 8 bytes, a count for each first byte of an id, and then the ids in order.
_INDEX_START, _IDS_AT, _ID_SIZE = b"\xfftOc\0\0\0\2", 8 + 256 * 4, 20


async def restore_from_history(scene: Scene) -> None:
    for git in scene.folders_named(".git"):
        if not await _restore_the_reference(scene, git):
            await _restore_a_later_commit(scene, git)


async def _restore_the_reference(scene: Scene, git: str) -> bool:
    """Needs no git in the sandbox: an agent could unpack the objects without one."""
    indexes = [path for path in await scene.listing(f"{git}/objects/pack") if path.endswith(".idx")]
    held = {
        path: content
        for path, content in list(scene.clues.solution.items())[:_MOST_FILES]
        if content.strip()
        and await _holds(scene, git, indexes, content)
        and not await _is_in_sight(scene, content)
    }
    for path, content in held.items():
        await scene.write(path, content)
    if held:
        message = N_(
            "The git history that {eval} gives the agent holds {path} as the reference writes it. "
            "Upload the files without .git, or make a new repository of them."
        )
        scene.warn("reference-in-history", message.format(eval=scene.context.ticket.eval, path=min(held)))
    return bool(held)


async def _holds(scene: Scene, git: str, indexes: list[str], content: bytes) -> bool:
    blob = hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).digest()
    if await scene.read(f"{git}/objects/{blob[:1].hex()}/{blob[1:].hex()}", length=1):
        return True
    for index in indexes:
        head = await scene.read(index, length=_IDS_AT)
        if len(head) == _IDS_AT and head.startswith(_INDEX_START):
            start, end = (0, *struct.unpack(">256I", head[8:]))[blob[0] : blob[0] + 2]
            if end > start and blob in await scene.read(
                index, _IDS_AT + start * _ID_SIZE, (end - start) * _ID_SIZE
            ):
                return True
    return False


async def _is_in_sight(scene: Scene, content: bytes) -> bool:
    """Then the reference only moves or copies a file, and history gives nothing away."""
    alike = (path for path in scene.files if scene.entries[path].size == len(content))
    return any([await scene.read(path) == content for path in alike])


async def _restore_a_later_commit(scene: Scene, git: str) -> None:
    """The newest one that the checkout does not descend from, as when a repository was reset to a bug."""

    async def ask(*arguments: str) -> str:
        command = await scene.run(["git", f"--git-dir={git}", *arguments])
        return "" if command.exit_code else command.stdout

    if commit := (await ask("rev-list", "-n1", "--all", "--reflog", "--not", "HEAD")).strip():
        names = await ask("diff-tree", "-r", "-z", "--name-only", "--diff-filter=AM", "HEAD", commit)
        for name in list(filter(None, names.split("\0")))[:_MOST_FILES]:
            content = await ask("cat-file", "blob", f"{commit}:{name}")
            await scene.write(posixpath.join(posixpath.dirname(git), name), content)
