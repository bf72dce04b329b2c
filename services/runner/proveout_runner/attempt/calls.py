"""Handles what the worker sends about one attempt: turns, commands, files, checks and notices."""

import asyncio
import contextlib
from collections.abc import Callable

import grpc

from proveout_common.rpc.faults import Fault, as_fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_error
from proveout_protos.model_pb2 import Error, Reply, TunnelFrame, Turn
from proveout_protos.requests_pb2 import Admission, Outcome
from proveout_protos.worker_pb2 import Answer, WorkerMessage
from proveout_runner.attempt.turns import Turns
from proveout_runner.attempt.user_code import UserCode
from proveout_runner.attempt.verifiers import Verifiers
from proveout_runner.attempt.workspace import Workspace
from proveout_runner.evidence.traces.router import AttemptTraces
from proveout_runner.model_requests.path import Requests
from proveout_runner.workers.link import WorkerLost

# The messages that the worker wants an answer to.
_CALLS = frozenset(
    {"send", "exec", "write_files", "read_files", "list_files", "open_verifier", "fill_verifier"}
)
_NO_SANDBOX = N_("This experiment has no sandbox. Give it one: Experiment(..., sandbox=local()).")


class Calls:
    """Records each notice at once, and serves each call in a task of its own."""

    def __init__(
        self, code: UserCode, traces: AttemptTraces, requests: Requests, on_fatal: Callable[[Error], None]
    ) -> None:
        """`on_fatal` hears of a failure after which the attempt cannot go on."""
        # The lifecycle sets these as its phases make them.
        self.turns: Turns | None = None
        self.workspace: Workspace | None = None
        self.verifiers: Verifiers | None = None
        self.open = True
        self._code = code
        self._traces = traces
        self._requests = requests
        self._on_fatal = on_fatal
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._withdrawn: set[asyncio.Task[None]] = set()

    def on_message(self, kind: str, message: WorkerMessage) -> None:
        if kind in _CALLS:
            if self.open:
                self._tasks[message.call] = asyncio.create_task(self._serve(kind, message))
            else:
                problem = N_("The attempt is ending, so it takes no more calls.")
                error = new_error("attempt-ending", problem)
                self._answer(message.call).error.CopyFrom(error)
        elif kind == "begin_request":
            self._begin_request(message)
        elif kind == "end_request":
            self._end_request(message)
        else:
            self._note(kind, message)

    def _note(self, kind: str, message: WorkerMessage) -> None:
        recorder = self._code.recorder
        if kind == "check":
            recorder.check(message.check)
        elif kind == "log":
            recorder.log(message.log)
        elif kind == "progress":
            recorder.note(message.progress)
        elif kind == "partial_reply":
            self.note_partial(message.partial_reply)
        elif kind == "warning":
            recorder.warn(message.warning)
        elif kind == "server":
            recorder.note_server(message.server)
        elif kind == "blocked":
            self._code.blocked += message.blocked
        elif kind == "cancel":
            self._withdraw(message.call)
        elif kind == "tunnel":
            self._traces.feed("worker", message.tunnel, self._reply_in_tunnel)
        elif kind == "tracing":
            self._traces.expect()
        elif kind == "close_verifier" and self.verifiers:
            self.verifiers.close(message.verifier)

    def note_partial(self, reply: Reply) -> None:
        """Takes what the running turn has done so far, from the worker or from an agent in the runner."""
        if self.turns:
            self.turns.note_partial(reply)

    async def shut(self) -> None:
        """Ends the calls in flight, and refuses new ones until it is opened again."""
        self.open = False
        if tasks := list(self._tasks.values()):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            self._tasks.clear()

    def _begin_request(self, message: WorkerMessage) -> None:
        call = message.call

        def answer(decided: asyncio.Future[Admission]) -> None:
            admission = decided.result()
            self._answer(call, admission.ByteSize()).admission.CopyFrom(admission)

        self._requests.begin(message.begin_request, by_agent=message.by_agent).add_done_callback(answer)

    def _end_request(self, message: WorkerMessage) -> None:
        again = self._requests.end(message.end_request)
        if message.call:
            self._answer(message.call).outcome.CopyFrom(Outcome(id=message.end_request.id, again=again))

    async def _serve(self, kind: str, message: WorkerMessage) -> None:
        call = message.call
        try:
            if kind == "send":
                turn = await self._send(message)
                given = self._answer(call, turn.ByteSize()).turn
                given.CopyFrom(turn)
                # A replayed turn must look to the eval as it did live, when its spans were still to be read.
                for name in ("events", "usage", "cost"):
                    if name in turn.reply.from_spans:
                        given.reply.ClearField(name)
            else:
                answer = await self._use_sandbox(kind, message)
                self._answer(call, answer.ByteSize()).CopyFrom(answer)
        except Fault as fault:
            self._answer(call).error.CopyFrom(fault.error)
            if fault.status not in (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.INVALID_ARGUMENT):
                self._on_fatal(fault.error)
        except WorkerLost:
            # The attempt's own call fails in the same way, and ends it.
            pass
        except Exception as error:
            self._on_fatal(as_fault(error).error)
        finally:
            del self._tasks[call]

    async def _send(self, message: WorkerMessage) -> Turn:
        if message.reads:
            self._code.recorder.add_reads(message.reads)
        if self.turns is None:
            problem = N_("The agent is not set up yet: only the eval function can send to it.")
            raise Fault("too-early", problem)
        async with self.turns.lock:
            try:
                return await self.turns.take(message.send, message.source)
            except (asyncio.CancelledError, Fault):
                # The eval goes on, so what it does next must not be put down to the agent.
                if self.open:
                    await self._code.stop(spare=1)
                    if self.workspace:
                        await self.workspace.end_turn()
                raise

    async def _use_sandbox(self, kind: str, message: WorkerMessage) -> Answer:
        workspace, verifiers = self.workspace, self.verifiers
        if workspace is None or verifiers is None:
            raise Fault("no-sandbox", _NO_SANDBOX)
        if self._withdrawn and not message.by_agent:
            # A turn that the eval gave up on must be over before the eval touches the files.
            await asyncio.wait(self._withdrawn)
        if kind == "open_verifier":
            await verifiers.open(message.verifier, message.verifier_environment)
            return Answer()
        if kind == "fill_verifier":
            async with self.turns.lock if self.turns else contextlib.nullcontext():
                await verifiers.fill(message.verifier, message.fill_verifier, workspace.sandbox)
            return Answer()
        if not message.verifier:
            return await self._operate(workspace, kind, message)
        try:
            return await self._operate(verifiers.workspace(message.verifier), kind, message)
        except Fault:
            # If the eval left the block during the call, say so: no sandbox was lost.
            verifiers.workspace(message.verifier)
            raise

    async def _operate(self, workspace: Workspace, kind: str, message: WorkerMessage) -> Answer:
        journal, by_agent = workspace.journal, message.by_agent
        if kind == "exec":
            source = message.source if message.HasField("source") else None
            look = None if by_agent or message.verifier else journal.command(message.exec)
            if look and journal.guard:
                await journal.guard.admit(look)
            command = await workspace.run(message.exec, source, by_agent=by_agent)
            journal.ran(look, command)
            return Answer(command=command)
        if kind == "read_files":
            ranges = () if by_agent else message.read_files.ranges
            looks = journal.paths("read", ((one.path, one.offset) for one in ranges))
            async with journal.looking(looks):
                contents = await workspace.sandbox.read(message.read_files)
                journal.found(looks, (one.data for one in contents.contents))
            return Answer(file_contents=contents)
        if kind == "list_files":
            wanted = message.list_files
            paths = [] if by_agent else [(wanted.path, wanted.skip)]
            looks = journal.paths(f"list {wanted.recursive}", paths, is_recursive=wanted.recursive)
            async with journal.looking(looks):
                listing = await workspace.sandbox.list_files(wanted)
                if listing.entries:
                    journal.found(looks, [b"\0".join(entry.path for entry in listing.entries)])
            return Answer(file_listing=listing)
        workspace.changes += 1
        if not by_agent:
            journal.write(message.write_files)
        await workspace.sandbox.write(message.write_files)
        return Answer()

    def _withdraw(self, call: int) -> None:
        """Cancels a call that the user's code no longer waits for."""
        if (task := self._tasks.get(call)) and not task.cancelling():
            task.cancel()
            self._withdrawn.add(task)
            task.add_done_callback(self._withdrawn.discard)

    def _reply_in_tunnel(self, frame: TunnelFrame) -> None:
        self._code.link.post(self._code.handle).tunnel.CopyFrom(frame)

    def _answer(self, call: int, size: int = 0) -> Answer:
        answer = self._code.link.post(self._code.handle, call, size).answer
        answer.SetInParent()
        return answer
