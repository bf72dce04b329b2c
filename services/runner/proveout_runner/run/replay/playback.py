"""Plays a stored attempt's turns to the eval, and keeps the eval from what a replay cannot restore."""

import asyncio
import posixpath
from collections.abc import Collection
from dataclasses import dataclass
from typing import NoReturn

from proveout_common.rpc.faults import LOST_BLOB, Fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_warning
from proveout_protos.guest_pb2 import ENTRY_KIND_SYMLINK, Snapshot
from proveout_protos.model_pb2 import CHANGE_KIND_MODIFIED, Command, Diff, Error, Evidence, Reply, TurnChanges
from proveout_protos.worker_pb2 import Send
from proveout_runner.attempt.agent import AgentContext, Recorded
from proveout_runner.attempt.changes import apply_turn
from proveout_runner.attempt.journal import Look, is_unrecorded, outcome_of
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.attempt.workspace import Workspace
from proveout_runner.model.regrading import DIVERGED
from proveout_runner.run.replay import fidelity
from proveout_runner.store.blobs import Blobs

# The new sandbox has something in the way of a change, so it is not as the agent found it.
_OBSTRUCTIONS = ("is-a-directory", "not-a-directory", "permission-denied", "unsafe-change")
# After these, the record of the work directory is still exact.
_ELSEWHERE = ("path", "holds_own_path", "server")


@dataclass
class Playback(Recorded):
    """The agent of a replay. Each turn gives the recorded reply and makes the recorded file changes again.

    It raises `replay-diverged` wherever the agent might have acted otherwise.
    """

    context: AgentContext
    original: Evidence
    blobs: Blobs
    # The most that the remaining turns can have counted against the original's timeout.
    time_left: float
    # The project's files that are as the original read them.
    same_files: Collection[str]
    # The agent's own error, if that broke its last turn off.
    ending: Error | None
    # Until then, all that goes wrong would have done so whatever the agent did.
    got_to_the_agents_work: bool = False

    async def set_up(self) -> None:
        workspace = self.context.need_workspace()
        self._guard = workspace.journal.guard = ReplayGuard(self.original, workspace, self.context.recorder)
        workspace.sandbox.amend_diff = self._guard.amend

    async def reply(self, send: Send, turn: int) -> Reply:
        original, recorder = self.original, self.context.recorder
        began = recorder.evidence.turns[turn].start
        if turn < len(original.turns):
            self._need_the_same_start(send, turn)
        if self.ending and turn == len(original.turns) - 1 and not original.turns[turn].reply.status:
            # To refuse it would give the agent a new draw for having failed.
            self.got_to_the_agents_work = True
            self.context.report(original.turns[turn].reply)
            self.context.recorder.fail(self.ending)
            self.context.pass_time(min(original.turns[turn].duration, self.time_left))
            raise Fault.of(self.ending)
        flaw = await self._make_again(send, turn)
        self.got_to_the_agents_work = True
        _refuse(flaw, turn)
        recorded = original.turns[turn]
        for command in original.commands:
            if command.HasField("turn") and command.turn == turn:
                recorder.evidence.commands.append(command)
                recorder.evidence.commands[-1].start += began - recorded.start
        seconds = min(recorded.duration, self.time_left)
        self.time_left -= seconds
        self.context.pass_time(max(0.0, began + seconds - recorder.now()))
        reply = Reply(duration=recorded.duration)
        reply.MergeFrom(recorded.reply)
        return reply

    def _need_the_same_start(self, send: Send, turn: int) -> None:
        original, workspace = self.original, self.context.workspace
        same_files = None if workspace else self.same_files
        if reason := fidelity.other_message(send, original.turns[turn], same_files):
            # A message that was masked or cut differs from itself.
            _refuse(fidelity.alteration(original, turn) or reason, turn)
        if workspace:
            replay, journal = self.context.recorder.evidence, workspace.journal
            _refuse(fidelity.other_surroundings(original, replay, journal, turn), turn)

    async def _make_again(self, send: Send, turn: int) -> str:
        """Makes the turn's changes in the new sandbox, and returns what is wrong with its record, if
        anything.

        If the turn finds other files than the agent did, that is refused first.
        """
        original, workspace = self.original, self.context.workspace
        changes = fidelity.changes_of(original.diff, turn) or TurnChanges()
        blobs = await self._contents(changes)
        flaw = (
            fidelity.flaw_in_record(original, turn, has_sandbox=workspace is not None)
            or fidelity.out_of_time(send, original.turns[turn])
            or fidelity.lost_files(changes, blobs)
            or fidelity.alteration(original, turn)
        )
        if not workspace:
            return flaw
        is_edit = not flaw and any(file.change == CHANGE_KIND_MODIFIED for file in changes.files)
        if is_edit and original.diff.left_out:
            # A cache such as __pycache__ goes by whole seconds, and would miss an edit that came so soon.
            await asyncio.sleep(min(1.0, original.turns[turn].duration))
        replayed = await self._change_files(workspace, TurnChanges(turn=turn) if flaw else changes, blobs)
        _refuse(fidelity.other_files_before(changes, replayed), turn)
        if again := fidelity.changes_of(replayed, turn):
            replay = self.context.recorder.evidence
            _refuse(fidelity.other_commands_between(original, replay, workspace.journal, again), turn)
        self._guard.note_turn(again or changes)
        return flaw or fidelity.other_changes(changes, replayed)

    async def _contents(self, changes: TurnChanges) -> dict[str, bytes]:
        """The changed files' contents by digest. Empty if the store has lost one."""
        if not (digests := {file.sha256 for file in changes.files if file.sha256}):
            return {}
        try:
            return await asyncio.to_thread(lambda: {digest: self.blobs.get(digest) for digest in digests})
        except Fault as fault:
            if fault.code in LOST_BLOB:
                return {}
            raise

    async def _change_files(
        self, workspace: Workspace, changes: TurnChanges, blobs: dict[str, bytes]
    ) -> Diff:
        """Applies the changes, and returns the new sandbox's ledger, to be compared with the original's."""
        sandbox = workspace.sandbox
        try:
            await apply_turn(sandbox, changes, blobs)
        except Fault as fault:
            if fault.code not in _OBSTRUCTIONS:
                raise
            recorder = self.context.recorder
            recorder.log(f"a change could not be made again: {fault.error.message}")
        await sandbox.snapshot(Snapshot(turn=changes.turn))
        diff, _ = await sandbox.diff()
        return diff


def _refuse(reason: str, turn: int) -> None:
    if reason:
        message = N_("Turn {turn} cannot be replayed. {reason_message}")
        raise Fault(DIVERGED, message.format(turn=turn + 1, reason_message=reason))


class ReplayGuard:
    """Refuses a replay if one of the eval's commands or reads might have gone otherwise in the original.

    The guest observes whether a turn changed anything that the ledger does not record. Where it saw nothing,
    the replayed sandbox is the agent's, and the eval may do anything. Otherwise, or if nobody looked, the
    eval gets only what the record can answer.
    """

    def __init__(self, original: Evidence, workspace: Workspace, recorder: Recorder) -> None:
        self._original = original
        self._workspace = workspace
        self._recorder = recorder
        self._known = original.provenance.outcomes
        self._left_out = set(original.diff.left_out)
        self._lack = ""
        # All that the replay lacks lies outside the work directory, or is left out of it.
        self._has_the_work_directory = True
        # The work directory's symlinks, and after how many of the sandbox's changes they were listed.
        self._links: tuple[int, set[str]] = (-1, set())
        self._has_warned = False

    def note_turn(self, changes: TurnChanges) -> None:
        self._links = (-1, set())
        if lack := _lack_of(changes):
            self._lack = self._lack or lack
            self._has_the_work_directory &= changes.unrecorded.WhichOneof("change") in _ELSEWHERE

    def amend(self, diff: Diff) -> None:
        """Copies into the replay's ledger what the original's lacked.

        So checks, verifiers and later regrades know as little as they did of the original.
        """
        diff.left_out.extend(sorted(self._left_out.difference(diff.left_out)))
        for part in diff.turns:
            # The replay itself may lose an attribute, as the mode of a folder that it empties for a moment.
            if part.HasField("unrecorded") and not part.unrecorded.attributes:
                part.ClearField("unrecorded")
                recorded = fidelity.changes_of(self._original.diff, part.turn)
                if recorded and recorded.HasField("unrecorded"):
                    part.unrecorded.CopyFrom(recorded.unrecorded)

    async def admit(self, look: Look) -> None:
        """Refuses a command or read, before it is made, unless the record can answer it."""
        old = self._original.provenance.workdir
        if old not in ("", self._workspace.sandbox.workdir) and posixpath.dirname(old) in look.subject:
            message = N_("{path} holds the path of the agent's sandbox, and a new sandbox has another.")
            self._refuse(message.format(path=fidelity.quoted(look.subject)))
        if not self._is_needed or look.key in self._known:
            return
        if look.is_command:
            message = N_(
                "The eval runs a new command in the agent's sandbox, {command}. {reason_message} "
                "Commands in a t.verifier do not depend on that."
            )
            self._refuse(message.format(command=fidelity.quoted(look.subject), reason_message=self._lack))
        if not await self._is_recorded(look):
            self._refuse_path(look)

    def confirm(self, look: Look, outcome: str) -> None:
        """Refuses a read that the original made too, if it found something else then."""
        if self._is_needed and self._known.get(look.key, outcome) != outcome:
            self._refuse_path(look)

    def restore(self, look: Look, command: Command) -> None:
        """Gives a command that the original ran too the output that it had then."""
        if not self._is_needed:
            return
        then = self._known.get(look.key, "")
        if reason := fidelity.other_result(look, then, outcome_of(command)):
            self._refuse(reason)
        ran = fidelity.evals_commands(self._recorder.evidence)
        pairs = zip(ran, fidelity.evals_commands(self._original), strict=False)
        new, old = next(((new, old) for new, old in pairs if new.start == command.start), (None, None))
        has_same_stdout = then == outcome_of(command)
        if (
            new is None
            or old is None
            or old.argv != new.argv
            or fidelity.has_marks(old.stderr.encode())
            or not (has_same_stdout or then == outcome_of(old))
        ):
            message = N_("The output of {command} was not stored whole. {reason_message}")
            self._refuse(message.format(command=fidelity.quoted(look.subject), reason_message=self._lack))
        if not has_same_stdout or command.stderr != old.stderr:
            self._warn(look)
        if not has_same_stdout:
            command.stdout = new.stdout = old.stdout
        command.stderr = new.stderr = old.stderr
        command.truncated = new.truncated = old.truncated

    @property
    def _is_needed(self) -> bool:
        """Whether the replay lacks something that can still reach the verdict. A teardown comes later."""
        return bool(self._lack) and not self._recorder.judged

    async def _is_recorded(self, look: Look) -> bool:
        """Whether the ledger holds all that the read can find. A command may have copied anything there."""
        path = look.subject
        if not (self._has_the_work_directory and look.is_first_hand) or is_unrecorded(path, self._left_out):
            return False
        if look.is_recursive and any(path == "." or out.startswith(f"{path}/") for out in self._left_out):
            return False
        # Listing the root would take in all of /proc.
        return self._workspace.sandbox.workdir != "/" and not is_unrecorded(path, await self._symlinks())

    async def _symlinks(self) -> set[str]:
        workspace = self._workspace
        if self._links[0] != (changes := workspace.changes):
            links = set[str]()
            async for page in workspace.sandbox.walk(b"."):
                found = (entry.path for entry in page.entries if entry.kind == ENTRY_KIND_SYMLINK)
                links.update(map(workspace.journal.plain, found))
            self._links = (changes, links)
        return self._links[1]

    def _warn(self, look: Look) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = N_("The eval was given the original's output of {command}. {reason_message}")
            text = message.format(command=fidelity.quoted(look.subject), reason_message=self._lack)
            self._recorder.warn(new_warning("replay-partial", text))

    def _refuse_path(self, look: Look) -> NoReturn:
        message = N_("The eval looks at {path}, which the ledger does not record. {reason_message}")
        self._refuse(message.format(path=fidelity.quoted(look.subject), reason_message=self._lack))

    def _refuse(self, message: str) -> NoReturn:
        """Ends the attempt as diverged, even if the eval catches the error."""
        fault = Fault(DIVERGED, message)
        self._recorder.fail(fault.error)
        raise fault


def _lack_of(changes: TurnChanges) -> str:
    """What a replay of the turn lacks, in words. Empty if nothing."""
    if not changes.HasField("unrecorded"):
        return N_("The original does not say what the agent changed outside the ledger.")
    match changes.unrecorded.WhichOneof("change"):
        case None:
            return ""
        case "path":
            message = N_("The agent changed more than the ledger records: {path}.")
            return message.format(path=fidelity.quoted(changes.unrecorded.path))
        case "holds_own_path":
            message = N_("{path} holds the path of the agent's sandbox, and a new sandbox has another.")
            return message.format(path=fidelity.quoted(changes.unrecorded.holds_own_path))
        case "server":
            message = N_("The agent could reach {address}, and the ledger does not record what it did there.")
            return message.format(address=changes.unrecorded.server)
        case "process":
            return N_("A process was left running in the sandbox, and the ledger does not record its state.")
        case "attributes":
            return N_(
                "The agent changed a pipe, a socket, a hard link, an owner, a folder's mode or an attribute, "
                "which the ledger does not record."
            )
    return N_("Not all of the sandbox could be searched for what the agent changed outside the ledger.")
