"""What an attempt does in its sandbox, recorded: commands, and the ledger around each turn."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine
from typing import Any

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.truncation import end_of, gap_marker
from proveout_protos.guest_pb2 import Exec, Output, Snapshot
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, Command, RecordedRequest, SourceLine, Upstream
from proveout_runner.attempt.journal import Journal
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.broker.sandbox import Gateway, Sandbox
from proveout_runner.evidence.masking import Masker
from proveout_runner.evidence.rewriting import cut_long_values
from proveout_runner.model_requests.path import ABANDONED, Requests

_QUEUED_WRITES = 16
_LEAVING_TIME = 2.0
_NOT_FOUND = 404

OUTPUT_LIMIT = 16 * 1024 * 1024

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))

_SHOWN_OUTPUT = 2000
# Of output that somebody reads as it comes, only this much is held as well.
_STREAMED_RECORD = 1024 * 1024


class Process:
    """A command in the sandbox that is spoken to while it runs."""

    def __init__(self, run: Callable[[AsyncIterator[bytes]], Coroutine[Any, Any, Command]]) -> None:
        # None ends stdin.
        self._stdin: asyncio.Queue[bytes | None] = asyncio.Queue(_QUEUED_WRITES)
        self.task = asyncio.create_task(run(self._writes()))
        self.task.add_done_callback(self._on_end)

    async def write(self, data: bytes) -> None:
        """Writes to its stdin. Waits while the command is far behind with reading. What is written after its
        end is dropped."""
        await self._put(data)

    async def close_stdin(self) -> None:
        await self._put(None)

    async def wait(self) -> Command:
        """Waits for its end. Raises a Fault if it was killed or the sandbox was lost. Cancelling this leaves
        it running."""
        await asyncio.wait([self.task])
        if self.task.cancelled():
            raise Fault("agent-exited", N_("The agent's process was ended before it had answered."))
        return self.task.result()

    async def end(self) -> None:
        """Closes its stdin, and kills it unless it soon leaves by itself, having flushed what it holds."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LEAVING_TIME):
                await self.close_stdin()
                await asyncio.wait([self.task])
        await self.kill()

    async def kill(self) -> None:
        """Ends its whole tree, and returns when it is recorded."""
        self.task.cancel()
        await asyncio.wait([self.task])

    async def _put(self, data: bytes | None) -> None:
        if not self.task.done():
            await self._stdin.put(data)
        if self.task.done():
            self._discard_writes()

    async def _writes(self) -> AsyncIterator[bytes]:
        while not self.task.done() and (data := await self._stdin.get()) is not None:
            yield data

    def _on_end(self, task: "asyncio.Task[Command]") -> None:
        if not task.cancelled():
            # Marks a failure as seen, since nobody need be waiting.
            task.exception()
        if self._stdin.empty():
            self._stdin.put_nowait(None)
        else:
            self._discard_writes()

    def _discard_writes(self) -> None:
        """Lets writers that wait for room go on."""
        while not self._stdin.empty():
            self._stdin.get_nowait()


class Workspace:
    """A sandbox as an attempt uses it: what runs here goes into the evidence."""

    def __init__(self, sandbox: Sandbox, recorder: Recorder, masker: Masker) -> None:
        self.sandbox = sandbox
        # Variables that every command gets, unless it sets them itself.
        self.env: dict[str, str] = {}
        # The turn that is running, or was cut short: what happens now is the agent's doing.
        self.turn: int | None = None
        # How many operations could have changed the sandbox.
        self.changes = 0
        # Its number, if the sandbox is a verifier.
        self.verifier = 0
        self.journal = Journal(sandbox.workdir, masker.text)
        self._recorder = recorder
        self._masker = masker
        self._had_turn = False
        self._gateways: list[Gateway] = []
        self._processes: list[Process] = []

    async def run(
        self,
        request: Exec,
        source: SourceLine | None = None,
        *,
        by_agent: bool = True,
        on_output: Callable[[Output], None] | None = None,
        stdin: AsyncIterable[bytes] | None = None,
    ) -> Command:
        """Runs a command, and returns it with its whole output. The record, kept even if the command is cut
        short, is cut to size.

        `on_output` gets every byte as it comes, however many. Only the two ends are returned then.
        """
        self.changes += 1
        # A token is worthless after its attempt, and each secret that is learnt slows all later masking.
        tokens = {gateway.token for gateway in self._gateways}
        self._masker.learn({name: value for name, value in request.env.items() if value not in tokens})
        for name, value in self.env.items():
            request.env.setdefault(name, value)
        request.output_limit, request.open_stdin = 0 if on_output else OUTPUT_LIMIT, False
        limit = _STREAMED_RECORD if on_output else OUTPUT_LIMIT
        recorder, stdout, stderr = self._recorder, Stream(limit), Stream(limit)
        command = Command(
            argv=request.argv,
            cwd=request.cwd,
            start=recorder.now(),
            phase=recorder.phase,
            turn=self.turn if by_agent else None,
            source=source,
            verifier=self.verifier,
        )
        recorded = recorder.evidence.commands.add()

        def take(output: Output) -> None:
            (stderr if output.is_stderr else stdout).add(output)
            if on_output:
                on_output(output)

        ending = None
        try:
            ending = await self.sandbox.run(request, take, stdin)
            command.exit_code, command.timed_out = ending.code, ending.timed_out
        finally:
            elapsed = recorder.now() - command.start
            # The guest's clock leaves the wire out. But only ours stops with a gateway that is suspended.
            ran = ending.duration if ending and 0 < ending.duration < math.inf else elapsed
            command.duration = min(ran, elapsed) if self._gateways else ran
            command.stdout, command.stderr = stdout.text(), stderr.text()
            command.truncated = bool(stdout.dropped or stderr.dropped)
            recorded.CopyFrom(self._for_the_record(command))
        return command

    def start(self, request: Exec, on_output: Callable[[Output], None]) -> Process:
        """Starts a command with open stdin. It belongs to no one turn, and may run until `end_agent`."""
        process = Process(lambda stdin: self.run(request, by_agent=False, on_output=on_output, stdin=stdin))
        self.sandbox.own(process.task)
        self._processes.append(process)
        return process

    async def open_gateway(self, upstream: Upstream, requests: Requests) -> Gateway:
        """Opens a model gateway in the sandbox, all of whose requests `requests` decides on."""

        def note(recorded: RecordedRequest, answer: object) -> None:
            if recorded.error.code not in ("", ABANDONED):
                self._recorder.log(recorded.error.message)
            if requests.failure and recorded.status == _NOT_FOUND and not requests.answered:
                # Only if the agent gives up over it: it may have tried a second model, and get by without.
                requests.failure.failure_class.scope = FAILURE_SCOPE_EXPERIMENT

        requests.on_answer(note)
        gateway = Gateway(requests, self._recorder.log)
        await gateway.open(self.sandbox, upstream)
        self._gateways.append(gateway)
        return gateway

    async def end_agent(self) -> None:
        """Closes the gateways, counting what was under way, and ends what `start` began. Never fails."""
        if self._gateways or self._processes:
            await asyncio.gather(*(g.close() for g in self._gateways), *(p.end() for p in self._processes))

    async def run_setup(self, script: str) -> None:
        command = await self.run(Exec(argv=["sh", "-c", script]), by_agent=False)
        if command.exit_code:
            message = N_("The sandbox's setup `{script}` exited with code {code}.").format(
                script=script, code=command.exit_code
            )
            raise Fault("sandbox-setup-failed", message + last_output(command))

    async def begin_turn(self, turn: int) -> None:
        """Takes a snapshot, so that the ledger can tell the turn's changes from the eval's."""
        await self.end_turn()
        await self.sandbox.snapshot(Snapshot())
        self.turn, self._had_turn = turn, True
        self.journal.begin_turn()

    async def end_turn(self) -> None:
        if self.turn is not None:
            await self.sandbox.snapshot(Snapshot(turn=self.turn))
            self.turn = None

    async def take_diff(self) -> None:
        """Ends the agent, and records what its turns changed."""
        await self.end_agent()
        await self.end_turn()
        self._recorder.evidence.diff.SetInParent()
        if self._had_turn:
            diff, blobs = await self.sandbox.diff()
            self._recorder.evidence.diff.CopyFrom(diff)
            self._recorder.blobs |= blobs
            self.journal.fill_in(self._recorder.evidence.provenance, set(diff.left_out))

    def _for_the_record(self, command: Command) -> Command:
        """A copy that is masked and then cut: the other way round could leave half a secret. The evidence
        must never hold the long text, since a message gives no memory back."""
        copy = Command()
        copy.CopyFrom(command)
        self._masker.message(copy)
        cut_long_values(copy)
        return copy


def last_output(command: Command) -> str:
    """A sentence for an error message, with the end of what a command printed."""
    output = end_of(command.stderr.strip() or command.stdout.strip(), _SHOWN_OUTPUT)
    return " " + N_("Its last output:\n{output}").format(output=output) if output else ""


class Stream:
    """A command's output as text. Of any amount, it keeps the two ends. It decodes only at the end, so a
    character that was split between reads comes out whole."""

    def __init__(self, limit: int = OUTPUT_LIMIT) -> None:
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self.dropped = 0

    def add(self, output: Output) -> None:
        if output.dropped:
            self.dropped += output.dropped + len(self._tail)
            self._tail.clear()
        data = output.data
        room = 0 if self.dropped else self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - self._half) > 0:
            del self._tail[:excess]
            self.dropped += excess

    def text(self) -> str:
        if not self.dropped:
            return (self._head + self._tail).decode("utf-8", "replace")
        # The cut may have gone through a character at either edge.
        head = self._head.decode("utf-8", "replace").removesuffix("\ufffd")
        tail = self._tail[:3].lstrip(_CONTINUATION_BYTES) + self._tail[3:]
        return head + gap_marker(self.dropped) + tail.decode("utf-8", "replace")
