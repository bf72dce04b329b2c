"""What a turn changed beside the ledger's record, and what the eval may see of a replay that lacks it.

The guest observes this in each turn. Where it saw nothing, the replayed sandbox is the agent's, and the eval
may do anything. Otherwise, or if nobody looked, the eval gets only what the record can answer.
"""

import posixpath
from typing import NoReturn

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.guest_pb2 import ENTRY_KIND_SYMLINK, ListFiles
from proveout_protos.model_pb2 import Command, Diagnostic, Diff, Evidence, TurnChanges
from proveout_runner.attempt.journal import Look, is_unrecorded, outcome_of
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.attempt.workspace import Workspace
from proveout_runner.model.regrading import DIVERGED
from proveout_runner.modes.regrade import fidelity

# After these, the record of the work directory is still exact.
_ELSEWHERE = ("path", "holds_own_path", "server")


def lack_of(changes: TurnChanges) -> str:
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


class ReplayGuard:
    """Sees each of the eval's commands and reads in the agent's sandbox, and refuses the attempt for one that
    might have given something else in the original."""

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
        if lack := lack_of(changes):
            self._lack = self._lack or lack
            self._has_the_work_directory &= changes.unrecorded.WhichOneof("change") in _ELSEWHERE

    def amend(self, diff: Diff) -> None:
        """So that checks, verifiers and later regrades know as little as they did of the original."""
        diff.left_out.extend(sorted(self._left_out.difference(diff.left_out)))
        for part in diff.turns:
            # The replay itself may lose an attribute, as the mode of a folder that it empties for a moment.
            if part.HasField("unrecorded") and not part.unrecorded.attributes:
                part.ClearField("unrecorded")
                recorded = fidelity.changes_of(self._original.diff, part.turn)
                if recorded and recorded.HasField("unrecorded"):
                    part.unrecorded.CopyFrom(recorded.unrecorded)

    async def admit(self, look: Look) -> None:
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
        """For a read that the original made too."""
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
        """What a teardown does comes after the verdict."""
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
            request, links, more = ListFiles(path=b".", recursive=True), set[str](), True
            while more:
                page = await workspace.sandbox.list_files(request)
                found = (entry.path for entry in page.entries if entry.kind == ENTRY_KIND_SYMLINK)
                links.update(map(workspace.journal.plain, found))
                request.skip, more = request.skip + len(page.entries), page.more
            self._links = (changes, links)
        return self._links[1]

    def _warn(self, look: Look) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = N_("The eval was given the original's output of {command}. {reason_message}")
            text = message.format(command=fidelity.quoted(look.subject), reason_message=self._lack)
            self._recorder.warn(Diagnostic(code="replay-partial", message=text))

    def _refuse_path(self, look: Look) -> NoReturn:
        message = N_("The eval looks at {path}, which the ledger does not record. {reason_message}")
        self._refuse(message.format(path=fidelity.quoted(look.subject), reason_message=self._lack))

    def _refuse(self, message: str) -> NoReturn:
        """It holds even if the eval catches the error."""
        fault = Fault(DIVERGED, message)
        self._recorder.fail(fault.error)
        raise fault
