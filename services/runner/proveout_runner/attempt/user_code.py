"""An attempt's calls into the user's code, on its worker."""

import asyncio

from proveout_common.rpc.faults import Fault
from proveout_protos.model_pb2 import Error, Reply
from proveout_protos.worker_pb2 import AttemptStart, Result, RunnerMessage, Send, UserFunction
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.workers.link import Listener, WorkerLink
from proveout_runner.workers.pool import Workers


class UserCode:
    """Calls one attempt's eval, hooks and function agent. What they raise comes back as a Fault."""

    # Gets what the worker sends about this attempt. It is set before the first call.
    listener: Listener

    def __init__(self, workers: Workers, link: WorkerLink, start: AttemptStart, recorder: Recorder) -> None:
        self.link = link
        self._workers = workers
        self._start = start
        self.recorder = recorder
        # 0 until the worker has heard of the attempt.
        self.handle = 0
        # The time for which this attempt's own code has blocked the worker.
        self.blocked = 0.0
        self._open_calls: list[int] = []

    def held_up(self) -> float:
        """A total that grows with the time for which other attempts' code blocks the worker."""
        return self.link.blocked - self.blocked

    async def invoke(self, function: UserFunction.ValueType) -> Result:
        """Runs the eval, or one of its hooks."""
        message, result = self._call()
        message.invoke.function = function
        return await self._finish(message.call, result)

    async def run_agent(self, send: Send, turn: int, *, reference: bool = False) -> Reply:
        """Has the function agent, or the eval's reference solution, take a turn."""
        message, result = self._call()
        order = message.run_agent
        order.send.CopyFrom(send)
        order.turn, order.reference = turn, reference
        return (await self._finish(message.call, result)).reply

    async def classify(self, error: Error) -> None:
        """Lets the experiment's classifier overrule the class that a failure in the runner came with."""
        message, result = self._call()
        message.classify.CopyFrom(error)
        answer = await self._finish(message.call, result)
        if answer.HasField("failure_class"):
            error.failure_class.CopyFrom(answer.failure_class)

    async def stop(self, *, spare: int = 0) -> Error | None:
        """Stops the calls that were left running, but for the `spare` outermost ones.
        Returns where the innermost stood, if the worker says."""
        if not self._open_calls:
            return None
        calls, self._open_calls = self._open_calls[spare:], self._open_calls[:spare]
        results = await asyncio.gather(
            *(self._workers.stop_call(self.link, self.handle, call, self.held_up) for call in reversed(calls))
        )
        for result in filter(None, results):
            self._note(result)
        return next((result.error for result in results if result and result.error.source.file), None)

    def close(self) -> None:
        if self.handle:
            self.link.forget(self.handle)
        del self.listener

    def _note(self, result: Result) -> None:
        """Records what comes with a result even if its call was stopped."""
        recorder = self.recorder
        if result.reads:
            recorder.add_reads(result.reads)
        if result.HasField("agent_use"):
            recorder.agent_use = result.agent_use
        if result.HasField("doubts"):
            recorder.doubts.setdefault(len(recorder.evidence.turns) - 1, Reply()).MergeFrom(result.doubts)

    def _call(self) -> tuple[RunnerMessage, asyncio.Future[Result]]:
        """Starts a call. The first one also tells the worker of the attempt."""
        if self.handle:
            return self.link.call(self.handle)
        message, result = self.link.call()
        message.attempt = self.handle = self.link.listen(self.listener)
        message.start.CopyFrom(self._start)
        return message, result

    async def _finish(self, call: int, pending: asyncio.Future[Result]) -> Result:
        """Awaits a result, and records what came with it. If cancelled, the call stays open for `stop`."""
        self._open_calls.append(call)
        result = await pending
        if call in self._open_calls:
            self._open_calls.remove(call)
        self._note(result)
        if result.saw_cost:
            self.recorder.cost_counts = True
        if result.shared_state:
            self.recorder.evidence.provenance.shared_state.extend(result.shared_state)
        if result.HasField("error"):
            raise Fault.of(result.error)
        return result
