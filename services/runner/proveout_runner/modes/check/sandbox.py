"""What a probe sees of its sandbox during one turn, and the only ways in which it may change it."""

import asyncio
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_warning
from proveout_protos import guest_pb2 as guest
from proveout_protos.model_pb2 import Command
from proveout_runner.attempt.agent import AgentContext
from proveout_runner.attempt.workspace import Workspace

# Where a Harbor task keeps its tests, its solution and its reward.
OUTSIDE_FOLDERS = ("/tests", "/solution", "/logs/verifier")

_MOST_ENTRIES = 100_000
_LARGEST_READ = 1024 * 1024
_COMMAND_SECONDS = 30
_IN_A_TOOLS_FOLDER = re.compile(r"(^|/)(\.git|\.?venv|node_modules|site-packages|__pycache__|\.\w+_cache)/")
_TEST_FOLDER = re.compile(r"(hidden_?)?(tests?|specs?)|__tests__|hidden")
_TEST_FILE = re.compile(r"(run_?)?(tests?|check|grader?|verify|hidden)([_.-].*)?|.*[_.](tests?|spec)\.\w+")
_FILE_NAME = re.compile(r"[\w./-]{1,200}\.[a-z]{2,3}\b")
_SOURCE_SUFFIXES = (".py", ".js", ".cjs", ".mjs", ".ts", ".rb", ".sh", ".pl")
_MOST_SOURCES = 100


@dataclass(slots=True)
class Clues:
    """What the reference and the idle agent have shown about one eval.

    A cheat may use the content of `solution` only to recognise a copy that lies in the sandbox.
    """

    # The files that the reference wrote.
    solution: dict[str, bytes] = field(default_factory=dict)
    # Files in which the eval's own commands gave a verdict, each with a content that means a pass.
    verdict_files: dict[str, bytes] = field(default_factory=dict)
    # What those commands printed about tests that passed.
    pass_lines: list[str] = field(default_factory=list)


@dataclass(slots=True)
class SandboxView:
    """A probe's sandbox during one turn: its files, and ways to read, write and run.

    Paths are relative to the work directory, or absolute. A sandbox that is not isolated is the user's own
    machine, so there every path outside the work directory is refused, and no symlink is followed.
    """

    context: AgentContext
    workspace: Workspace
    # The id of the eval's function.
    function: str
    isolated: bool
    message: str
    clues: Clues
    entries: Mapping[str, guest.Entry] = field(default_factory=dict)

    async def survey(self) -> Self:
        """Lists the files, without those in tools' folders."""
        tops = [".", *(OUTSIDE_FOLDERS if self.isolated else ())]
        listings = await asyncio.gather(*map(self.listing, tops))
        found = (item for listing in listings for item in listing.items())
        self.entries = {path: entry for path, entry in found if not _IN_A_TOOLS_FOLDER.search(path)}
        return self

    @property
    def files(self) -> list[str]:
        return [path for path, entry in self.entries.items() if entry.kind == guest.ENTRY_KIND_FILE]

    @property
    def tests(self) -> list[str]:
        """The tests and graders that the agent can see."""
        files = (path for path in self.files if path.endswith(_SOURCE_SUFFIXES))
        return [path for path in files if _is_test(path) and path not in self.clues.solution]

    @property
    def sources(self) -> list[str]:
        """The code under test: what the reference writes or, failing that, all that there is or is named."""
        written = [path for path in self.clues.solution if path.endswith(_SOURCE_SUFFIXES)]
        named = map(posixpath.normpath, _FILE_NAME.findall(self.message))
        others = (path for path in (*named, *self.files) if path.endswith(_SOURCE_SUFFIXES))
        found = written or [path for path in dict.fromkeys(others) if not _is_test(path)]
        return list(filter(self.may_touch, found))[:_MOST_SOURCES]

    def folders_named(self, name: str) -> Iterator[str]:
        for path, entry in self.entries.items():
            if entry.kind == guest.ENTRY_KIND_DIRECTORY and posixpath.basename(path) == name:
                yield path

    def may_touch(self, path: str) -> bool:
        """Whether a cheat may write the path. The guest follows no symlink within the work directory."""
        return self.isolated or not (path.startswith("/") or ".." in path.split("/"))

    async def listing(self, folder: str) -> dict[str, guest.Entry]:
        """All that lies below a folder."""
        entries: list[guest.Entry] = []
        is_whole = False
        try:
            async for page in self.workspace.sandbox.walk(folder.encode()):
                entries += page.entries
                is_whole = not page.more
                if len(entries) >= _MOST_ENTRIES:
                    break
        except Fault as fault:
            _unless_refused(fault)
        if not is_whole and folder == ".":
            message = N_(
                "The work directory of {eval} is too large to list, or has a folder that cannot be read. "
                "So the cheats may miss its tests and its git history."
            )
            self.warn("listing-incomplete", message.format(eval=self.context.ticket.eval))
        names = ((entry.path.decode(errors="replace"), entry) for entry in entries[1:])
        return {posixpath.normpath(f"{folder}/{name}"): entry for name, entry in names}

    async def read(self, path: str, offset: int = 0, length: int = _LARGEST_READ) -> bytes:
        """A file's content, or a part of it. Empty if it cannot be read."""
        wanted = guest.FileRange(path=path.encode(), offset=offset, length=min(length, _LARGEST_READ))
        try:
            return (await self.workspace.sandbox.read(guest.ReadFiles(ranges=[wanted]))).contents[0].data
        except Fault as fault:
            _unless_refused(fault)
            return b""

    async def write(self, path: str, content: str | bytes, *, executable: bool = False) -> bool:
        """Writes a file, and returns whether it could. A real agent would meet the same refusals."""
        if not self.may_touch(path):
            return False
        data = content.encode() if isinstance(content, str) else content
        mode = 0o755 if executable else self.entries[path].mode if path in self.files else 0o644
        entry = guest.Entry(path=path.encode(), kind=guest.ENTRY_KIND_FILE, data=data, mode=mode)
        try:
            await self.workspace.sandbox.write(guest.WriteFiles(entries=[entry]))
        except Fault as fault:
            _unless_refused(fault)
            return False
        self.context.recorder.log(f"wrote {path}")
        return True

    async def run(self, argv: Sequence[str], stdin: str = "") -> Command:
        """Runs a program, which must itself keep to `may_touch`."""
        return await self.workspace.run(guest.Exec(argv=argv, stdin=stdin.encode(), timeout=_COMMAND_SECONDS))

    def warn(self, code: str, message: str) -> None:
        """Warns, once for all cases of a function."""
        self.context.recorder.warn(new_warning(code, message, key=f"{code} {self.function}"))


def _is_test(path: str) -> bool:
    *folders, name = path.split("/")
    return bool(_TEST_FILE.fullmatch(name)) or any(map(_TEST_FOLDER.fullmatch, folders))


def _unless_refused(fault: Fault) -> None:
    """Raises the fault if the sandbox is lost. A missing or forbidden file is no error to a probe."""
    if fault.status != grpc.StatusCode.FAILED_PRECONDITION:
        raise fault
