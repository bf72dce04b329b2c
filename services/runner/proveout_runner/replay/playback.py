"""Plays an original's turns to the eval, in place of the agent."""

import asyncio
from collections.abc import Collection

from proveout_common.faults import Fault
from proveout_common.i18n import N_
from proveout_protos.guest_pb2 import Snapshot
from proveout_protos.model_pb2 import Diff, Evidence, Reply, TurnChanges
from proveout_protos.worker_pb2 import Send
from proveout_runner.agents.agent import Posting
from proveout_runner.attempt.changes import apply_turn
from proveout_runner.attempt.workspace import Workspace
from proveout_runner.plan.originals import DIVERGED
from proveout_runner.replay import fidelity
from proveout_runner.store.blobs import Blobs

# The new sandbox has something in the way of a change, so it is not as the agent found it.
_OBSTRUCTIONS = ("is-a-directory", "not-a-directory", "permission-denied", "unsafe-change")


class Playback:
    def __init__(
        self,
        posting: Posting,
        original: Evidence,
        blobs: Blobs,
        *,
        agents_time: float,
        same_files: Collection[str],
        same_eval: bool,
    ) -> None:
        """`agents_time` is the most that the turns can have counted against the original's timeout."""
        self.workspace = posting.workspace
        # What the ledger left out in the original, and is not in this sandbox.
        self.lacking: list[str] = []
        self._posting = posting
        self._original = original
        self._blobs = blobs
        self._time_left = agents_time
        self._same_files = same_files
        self._same_eval = same_eval

    async def set_up(self) -> None:
        self._posting.need_workspace().sandbox.amend_diff = self._add_left_out

    async def reply(self, send: Send, turn: int) -> Reply:
        original, recorder, workspace = self._original, self._posting.recorder, self.workspace
        began = recorder.evidence.turns[turn].start
        _refuse(fidelity.flaw_in_record(original, turn, has_sandbox=workspace is not None), turn)
        recorded = original.turns[turn]
        changes = fidelity.changes_of(original.diff, turn) or TurnChanges()
        blobs = await self._contents(changes, turn)
        _refuse(fidelity.alteration(original, turn, blobs.values()), turn)
        _refuse(fidelity.other_message(send, recorded, None if workspace else self._same_files), turn)
        if workspace:
            journal, same = workspace.journal, self._same_eval
            _refuse(
                fidelity.other_surroundings(original, recorder.evidence, journal, turn, same_eval=same), turn
            )
            await self._change_files(workspace, changes, blobs)
        for command in original.commands:
            if command.HasField("turn") and command.turn == turn:
                recorder.evidence.commands.append(command)
                recorder.evidence.commands[-1].start += began - recorded.start
        seconds = min(recorded.duration, self._time_left)
        self._time_left -= seconds
        self._posting.pass_time(max(0.0, began + seconds - recorder.now()))
        return recorded.reply

    async def _contents(self, changes: TurnChanges, turn: int) -> dict[str, bytes]:
        if not (digests := {file.sha256 for file in changes.files if file.sha256}):
            return {}
        try:
            return await asyncio.to_thread(lambda: {digest: self._blobs.get(digest) for digest in digests})
        except Fault as fault:
            if fault.code in ("blob-not-found", "blob-damaged"):
                _refuse(N_("The store has lost a file that the agent changed."), turn)
            raise

    async def _change_files(
        self, workspace: Workspace, changes: TurnChanges, blobs: dict[str, bytes]
    ) -> None:
        """The new sandbox's own ledger then says whether they went from the same files to the same files."""
        sandbox = workspace.sandbox
        try:
            await apply_turn(sandbox, changes, blobs)
        except Fault as fault:
            if fault.code not in _OBSTRUCTIONS:
                raise
            recorder = self._posting.recorder
            recorder.log(f"a change could not be made again: {fault.error.message}")
        await sandbox.snapshot(Snapshot(turn=changes.turn))
        diff, _ = await sandbox.diff()
        _refuse(fidelity.other_files(changes, diff), changes.turn)

    def _add_left_out(self, diff: Diff) -> None:
        """So that checks and verifiers know as little of these paths as they did in the original."""
        present = set(diff.left_out)
        self.lacking = [path for path in self._original.diff.left_out if path not in present]
        diff.left_out.extend(self.lacking)


def _refuse(reason: str, turn: int) -> None:
    if reason:
        message = N_("Turn {turn} cannot be replayed. {reason_message}")
        raise Fault(DIVERGED, message.format(turn=turn + 1, reason_message=reason))
