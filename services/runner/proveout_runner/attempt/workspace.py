"""What an attempt does in its sandbox, recorded: commands, and the ledger around each turn."""

from proveout_common.faults import Fault
from proveout_protos.guest_pb2 import Exec, Output, Snapshot
from proveout_protos.model_pb2 import Command, SourceLine
from proveout_runner.attempt.output import OUTPUT_LIMIT, Stream
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.attempt.sandbox import Sandbox
from proveout_runner.evidence.cutting import cut_long_values
from proveout_runner.evidence.masking import Masker

_SHOWN_OUTPUT = 2000


class Workspace:
    def __init__(self, sandbox: Sandbox, recorder: Recorder, masker: Masker) -> None:
        self.sandbox = sandbox
        # Variables that every command gets, unless it sets them itself.
        self.env: dict[str, str] = {}
        # The turn that is running, or was cut short: what happens now is the agent's doing.
        self.turn: int | None = None
        # How many operations could have changed the sandbox.
        self.changes = 0
        self._recorder = recorder
        self._masker = masker
        self._had_turn = False

    async def run(self, request: Exec, source: SourceLine | None = None, *, by_agent: bool = True) -> Command:
        """Returns the whole output. What is recorded, also of a command that is cut short, is cut to size."""
        self.changes += 1
        self._masker.learn(request.env)
        for name, value in self.env.items():
            request.env.setdefault(name, value)
        request.output_limit, request.open_stdin = OUTPUT_LIMIT, False
        recorder, stdout, stderr = self._recorder, Stream(), Stream()
        command = Command(
            argv=request.argv,
            cwd=request.cwd,
            start=recorder.now(),
            phase=recorder.phase,
            turn=self.turn if by_agent else None,
            source=source,
        )
        recorded = recorder.evidence.commands.add()

        def on_output(output: Output) -> None:
            (stderr if output.is_stderr else stdout).add(output)

        try:
            ending = await self.sandbox.run(request, on_output)
            command.exit_code, command.timed_out = ending.code, ending.timed_out
        finally:
            command.duration = recorder.now() - command.start
            command.stdout, command.stderr = stdout.text(), stderr.text()
            command.truncated = bool(stdout.dropped or stderr.dropped)
            recorded.CopyFrom(self._for_the_record(command))
        return command

    async def run_setup(self, script: str) -> None:
        command = await self.run(Exec(argv=["sh", "-c", script]), by_agent=False)
        if command.exit_code:
            message = f"The sandbox's setup `{script}` exited with code {command.exit_code}."
            raise Fault("sandbox-setup-failed", message + last_output(command))

    async def begin_turn(self, turn: int) -> None:
        await self.end_turn()
        await self.sandbox.snapshot(Snapshot())
        self.turn, self._had_turn = turn, True

    async def end_turn(self) -> None:
        if self.turn is not None:
            await self.sandbox.snapshot(Snapshot(turn=self.turn))
            self.turn = None

    async def take_diff(self) -> None:
        await self.end_turn()
        self._recorder.evidence.diff.SetInParent()
        if self._had_turn:
            diff, blobs = await self.sandbox.diff()
            self._recorder.evidence.diff.CopyFrom(diff)
            self._recorder.blobs |= blobs

    def _for_the_record(self, command: Command) -> Command:
        """Masked before it is cut, or the cut could leave half a secret. A copy, so that the evidence
        never holds the long text: a message gives no memory back."""
        copy = Command()
        copy.CopyFrom(command)
        self._masker.message(copy)
        cut_long_values(copy)
        return copy


def last_output(command: Command) -> str:
    output = (command.stderr.strip() or command.stdout.strip())[-_SHOWN_OUTPUT:]
    return f" Its last output:\n{output}" if output else ""
