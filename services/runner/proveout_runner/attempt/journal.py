"""Notes what is done to the agent's sandbox that neither the ledger nor the commands show.

Two attempts whose journals agree gave their agents the same surroundings, which is what a regrade must know.
"""

import contextlib
import hashlib
import posixpath
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from typing import NamedTuple, Protocol

import grpc

from proveout_common.rpc.faults import Fault
from proveout_protos.guest_pb2 import Exec, WriteFiles
from proveout_protos.model_pb2 import Command, Provenance

_MOST_NOTED = 100
# Python makes these by itself, also in a folder that is then uploaded.
_BYTECODE = "__pycache__"


class Look(NamedTuple):
    """One command that the eval ran, or one path that it read or listed, after a turn."""

    # A digest of this look, and of all that the eval and the agent had done before it.
    key: str
    # The command, or the path.
    subject: str
    is_command: bool
    # No command of the eval's has run since the last turn, so what it finds is as the agent left it.
    is_first_hand: bool
    # It lists all below the path.
    is_recursive: bool = False


class Guard(Protocol):
    """Checks each look of a replay against the original. Each method may refuse it with a Fault."""

    async def admit(self, look: Look) -> None: ...

    def confirm(self, look: Look, outcome: str) -> None: ...

    def restore(self, look: Look, command: Command) -> None: ...


class Journal:
    """The eval's writes and looks in one sandbox, in order, as digests."""

    def __init__(self, workdir: str, mask: Callable[[str], str]) -> None:
        """`mask` takes secrets out of a text, so that a rotated key changes nothing."""
        self.looks: list[Look] = []
        # By key, as "RESULT" or "RESULT DIGEST": an exit code, "timeout", "found" or "missing", and its text.
        self.outcomes: dict[str, str] = {}
        self.guard: Guard | None = None
        self._workdir = workdir
        self._mask = mask
        self._past = hashlib.sha256()
        self._set_up = hashlib.sha256()
        self._writes: list[tuple[str, str]] = []
        # For each turn, how many writes came before it.
        self._turns: list[int] = []
        self._is_first_hand = False

    def begin_turn(self) -> None:
        self._turns.append(len(self._writes))
        self._past.update(b"turn\0")
        self._is_first_hand = True

    def write(self, files: WriteFiles) -> None:
        """Notes files that the eval writes."""
        for entry in files.entries:
            if not entry.more:
                path = self.plain(entry.path)
                content = f"{entry.kind} {entry.mode} {entry.sha256 or _digest(entry.data)}"
                self._writes.append((path, content))
                self._past.update(f"{path}\0{content}\0".encode())

    def command(self, request: Exec) -> Look | None:
        """Notes a command of the eval's, before it runs. Before the first turn it is set-up, and no look."""
        env = sorted((name, self._mask(value)) for name, value in request.env.items())
        argv = [self._mask(word) for word in request.argv]
        given = repr([argv, request.cwd, env, request.root, _digest(request.stdin)])
        self._past.update(given.encode())
        if not self._turns:
            self._set_up.update(given.encode())
            return None
        look = self._look(f"run {request.timeout}", " ".join(argv), is_command=True)
        self._is_first_hand = False
        return look

    def paths(
        self, verb: str, paths: Iterable[tuple[bytes, int]], *, is_recursive: bool = False
    ) -> list[Look]:
        """Notes paths that the eval will read or list, each from an offset, as missing until `found`."""
        plain = [(self.plain(path), offset) for path, offset in paths] if self._turns else []
        looks = [
            self._look(f"{verb} {offset} {path}", path, is_command=False, is_recursive=is_recursive)
            for path, offset in plain
        ]
        self.outcomes.update((look.key, "missing") for look in looks)
        return looks

    @contextlib.asynccontextmanager
    async def looking(self, looks: Sequence[Look]) -> AsyncIterator[None]:
        """Lets the guard check a read, before and after. The block raises a Fault for a missing path."""
        if (guard := self.guard) is None:
            yield
            return
        for look in looks:
            await guard.admit(look)
        try:
            yield
        except Fault as fault:
            if fault.status == grpc.StatusCode.FAILED_PRECONDITION:
                self._confirm(guard, looks)
            raise
        self._confirm(guard, looks)

    def ran(self, look: Look | None, command: Command) -> None:
        if look:
            if self.guard:
                self.guard.restore(look, command)
            self.outcomes[look.key] = outcome_of(command)

    def found(self, looks: Iterable[Look], contents: Iterable[bytes]) -> None:
        for look, content in zip(looks, contents, strict=False):
            self.outcomes[look.key] = f"found {_digest(content)}"

    def plain(self, path: bytes) -> str:
        """Normalises a path. One in the work directory, which differs by sandbox, becomes relative."""
        full = posixpath.normpath(posixpath.join(self._workdir, path.decode("utf-8", "backslashreplace")))
        return "." if full == self._workdir else full.removeprefix(self._workdir.rstrip("/") + "/")

    @property
    def set_up(self) -> str:
        """A digest of the commands that the eval ran before the first turn."""
        return self._set_up.hexdigest()[:16]

    def unrecorded_writes(self, turn: int, left_out: Collection[str]) -> str:
        """A digest of what the eval had written, before this turn, where the ledger does not look."""
        files = {
            path: content
            for path, content in self._writes[: self._turns[turn]]
            if is_unrecorded(path, left_out) and _BYTECODE not in path
        }
        return _digest(repr(sorted(files.items())).encode()) if files else ""

    def fill_in(self, provenance: Provenance, left_out: Collection[str]) -> None:
        """Writes what a later regrade needs into the evidence."""
        provenance.set_up, provenance.workdir = self.set_up, self._workdir
        for turn in range(len(self._turns)):
            if digest := self.unrecorded_writes(turn, left_out):
                provenance.unrecorded_writes[turn] = digest
        provenance.outcomes.update(list(self.outcomes.items())[:_MOST_NOTED])

    def _confirm(self, guard: Guard, looks: Iterable[Look]) -> None:
        for look in looks:
            guard.confirm(look, self.outcomes[look.key])

    def _look(self, what: str, subject: str, *, is_command: bool, is_recursive: bool = False) -> Look:
        key = _digest(self._past.digest() + what.encode())
        self.looks.append(Look(key, subject[:2000], is_command, self._is_first_hand, is_recursive))
        return self.looks[-1]


def outcome_of(command: Command) -> str:
    return f"{'timeout' if command.timed_out else command.exit_code} {_digest(command.stdout.encode())}"


def is_unrecorded(path: str, left_out: Collection[str]) -> bool:
    """Whether a path is hidden from the ledger: outside the work directory, or in what is left out."""
    if path.startswith("/"):
        return True
    while left_out and path and path not in left_out:
        path = path.rpartition("/")[0]
    return bool(left_out and path)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
