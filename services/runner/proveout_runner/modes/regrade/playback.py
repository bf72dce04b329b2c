"""Plays an original's turns to the eval, in place of the agent."""

import asyncio
from collections.abc import Collection

from proveout_common.rpc.faults import LOST_BLOB, Fault
from proveout_common.text.i18n import N_
from proveout_protos.guest_pb2 import Snapshot
from proveout_protos.model_pb2 import CHANGE_KIND_MODIFIED, Diff, Error, Evidence, Reply, TurnChanges
from proveout_protos.worker_pb2 import Send
from proveout_runner.attempt.agent import AgentContext, Recorded
from proveout_runner.attempt.changes import apply_turn
from proveout_runner.attempt.workspace import Workspace
from proveout_runner.model.regrading import DIVERGED
from proveout_runner.modes.regrade import fidelity
from proveout_runner.modes.regrade.unrecorded import ReplayGuard
from proveout_runner.store.blobs import Blobs

# The new sandbox has something in the way of a change, so it is not as the agent found it.
_OBSTRUCTIONS = ("is-a-directory", "not-a-directory", "permission-denied", "unsafe-change")


class Playback(Recorded):
    # Once it is set up, which it is only in a sandbox.
    _guard: ReplayGuard

    def __init__(
        self,
        context: AgentContext,
        original: Evidence,
        blobs: Blobs,
        *,
        agents_time: float,
        same_files: Collection[str],
        same_eval: bool,
        ending: Error | None,
    ) -> None:
        """`agents_time` is the most that the turns can have counted against the original's timeout.
        `ending` is the agent's own error, if that broke its last turn off."""
        self._ending = ending
        self.workspace = context.workspace
        # Until then, all that goes wrong would have done so whatever the agent did.
        self.got_to_the_agents_work = False
        self._context = context
        self._original = original
        self._blobs = blobs
        self._time_left = agents_time
        self._same_files = same_files
        self._same_eval = same_eval

    async def set_up(self) -> None:
        workspace = self._context.need_workspace()
        self._guard = workspace.journal.guard = ReplayGuard(self._original, workspace, self._context.recorder)
        workspace.sandbox.amend_diff = self._guard.amend

    async def reply(self, send: Send, turn: int) -> Reply:
        original, recorder = self._original, self._context.recorder
        began = recorder.evidence.turns[turn].start
        if turn < len(original.turns):
            self._need_the_same_start(send, turn)
        if self._ending and turn == len(original.turns) - 1 and not original.turns[turn].reply.status:
            # To refuse it would give the agent a new draw for having failed.
            self.got_to_the_agents_work = True
            self._context.report(original.turns[turn].reply)
            self._context.recorder.fail(self._ending)
            self._context.pass_time(min(original.turns[turn].duration, self._time_left))
            raise Fault.of(self._ending)
        flaw = await self._make_again(send, turn)
        self.got_to_the_agents_work = True
        _refuse(flaw, turn)
        recorded = original.turns[turn]
        for command in original.commands:
            if command.HasField("turn") and command.turn == turn:
                recorder.evidence.commands.append(command)
                recorder.evidence.commands[-1].start += began - recorded.start
        seconds = min(recorded.duration, self._time_left)
        self._time_left -= seconds
        self._context.pass_time(max(0.0, began + seconds - recorder.now()))
        reply = Reply(duration=recorded.duration)
        reply.MergeFrom(recorded.reply)
        return reply

    def _need_the_same_start(self, send: Send, turn: int) -> None:
        original, workspace = self._original, self.workspace
        same_files = None if workspace else self._same_files
        if reason := fidelity.other_message(send, original.turns[turn], same_files):
            # A message that was masked or cut differs from itself.
            _refuse(fidelity.alteration(original, turn, ()) or reason, turn)
        if workspace:
            replay, journal = self._context.recorder.evidence, workspace.journal
            _refuse(
                fidelity.other_surroundings(original, replay, journal, turn, same_eval=self._same_eval), turn
            )

    async def _make_again(self, send: Send, turn: int) -> str:
        """Returns what is wrong with the record. Other files before the turn are refused first."""
        original, workspace = self._original, self.workspace
        changes = fidelity.changes_of(original.diff, turn) or TurnChanges()
        blobs = await self._contents(changes)
        flaw = (
            fidelity.flaw_in_record(original, turn, has_sandbox=workspace is not None)
            or fidelity.out_of_time(send, original.turns[turn])
            or fidelity.lost_files(changes, blobs)
            or fidelity.alteration(original, turn, blobs.values())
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
            replay = self._context.recorder.evidence
            _refuse(fidelity.other_commands_between(original, replay, workspace.journal, again), turn)
        self._guard.note_turn(again or changes)
        return flaw or fidelity.other_changes(changes, replayed)

    async def _contents(self, changes: TurnChanges) -> dict[str, bytes]:
        """Empty if the store has lost one."""
        if not (digests := {file.sha256 for file in changes.files if file.sha256}):
            return {}
        try:
            return await asyncio.to_thread(lambda: {digest: self._blobs.get(digest) for digest in digests})
        except Fault as fault:
            if fault.code in LOST_BLOB:
                return {}
            raise

    async def _change_files(
        self, workspace: Workspace, changes: TurnChanges, blobs: dict[str, bytes]
    ) -> Diff:
        """The new sandbox's own ledger then says whether they went from the same files to the same files."""
        sandbox = workspace.sandbox
        try:
            await apply_turn(sandbox, changes, blobs)
        except Fault as fault:
            if fault.code not in _OBSTRUCTIONS:
                raise
            recorder = self._context.recorder
            recorder.log(f"a change could not be made again: {fault.error.message}")
        await sandbox.snapshot(Snapshot(turn=changes.turn))
        diff, _ = await sandbox.diff()
        return diff


def _refuse(reason: str, turn: int) -> None:
    if reason:
        message = N_("Turn {turn} cannot be replayed. {reason_message}")
        raise Fault(DIVERGED, message.format(turn=turn + 1, reason_message=reason))
