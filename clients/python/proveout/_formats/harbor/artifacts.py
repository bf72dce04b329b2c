"""Carries a task's artifacts from the agent's container to a separate verifier."""

import fnmatch
import posixpath
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from proveout._formats.harbor.container import AGENT, STAGE, Container
from proveout._formats.harbor.task import Artifact
from proveout._sdk.transfers import download


async def carry(artifacts: Sequence[Artifact], agents: Container, verifier: Container) -> None:
    """One that is missing is left out. So is a link out of its artifact, which `download` drops."""
    owner = (await agents.arrange('echo "$UID"', AGENT)).strip()
    for artifact in artifacts:
        if kind := await _stage(agents, artifact.source, owner):
            with tempfile.TemporaryDirectory(prefix="proveout-artifact-") as folder:
                await download(agents.caller, STAGE.encode(), folder)
                await _deliver(verifier, artifact, Path(folder), is_folder=kind == "folder")
    await agents.arrange(f"rm -rf {STAGE}")


async def _stage(agents: Container, source: str, owner: str) -> str:
    """Copies it to where the sandbox's user can read it, and says whether it is a folder or a file."""
    path = shlex.quote(source)
    kind = await agents.arrange(
        f"set -e; rm -rf {STAGE}; mkdir {STAGE}; "
        f"if [ -d {path} ]; then cp -a {path}/. {STAGE}; echo folder; "
        f"elif [ -f {path} ] && [ ! -L {path} ]; then cp -a {path} {STAGE}; echo file; fi; "
        f"chown -hR {shlex.quote(owner)} {STAGE}; chmod -R u+rX {STAGE}"
    )
    return kind.strip()


async def _deliver(verifier: Container, artifact: Artifact, copy: Path, *, is_folder: bool) -> None:
    if is_folder:
        await verifier.empty(artifact.source, "777")
        await verifier.put(copy, artifact.source, lambda path: _is_excluded(path, copy, artifact.exclude))
    else:
        await verifier.put(copy, posixpath.dirname(artifact.source))


def _is_excluded(path: Path, top: Path, patterns: Sequence[str]) -> bool:
    """As `tar --exclude` has it: a pattern may match from any folder down, and * matches a slash."""
    parts = (".", *path.relative_to(top).parts)
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return any(fnmatch.fnmatchcase(tail, pattern) for tail in tails for pattern in patterns)
