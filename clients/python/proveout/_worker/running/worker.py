"""The worker's main loop: hands each of the runner's messages to its handler, and answers each call once."""

import asyncio
import contextlib
import contextvars
import os
import signal
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from proveout._sdk.wire import wire_text
from proveout._worker.loading.discovery import discover
from proveout._worker.loading.layout import put_on_path
from proveout._worker.patches.connections import watch_connections
from proveout._worker.patches.containment import contain
from proveout._worker.patches.interrupts import Interrupted
from proveout._worker.reuse.reads import ReadTracker
from proveout._worker.running.attempt import LiveAttempt, LiveCall
from proveout._worker.running.calls import Call
from proveout._worker.running.failures import describe
from proveout._worker.running.invocations import Invocations
from proveout._worker.running.lifetime import end_on_sigterm, exit_now, give_up
from proveout._worker.running.model_requests import ModelRequests
from proveout._worker.running.reporters import Reporters
from proveout._worker.running.stream import Stream
from proveout._worker.running.user_code import UserCode
from proveout._worker.running.watchdog import Watchdog
from proveout_common.rpc.faults import Fault
from proveout_common.text.templates import new_error
from proveout_protos.guest_pb2 import Done
from proveout_protos.worker_pb2 import (
    Describe,
    DigestFiles,
    FileDigests,
    Hello,
    Result,
    RunnerMessage,
    WorkerMessage,
)

_PROTOCOL = 2
_CALLS = frozenset({"invoke", "run_agent", "classify", "report", "digest_files", "describe"})
_SECONDS_TO_END = 5.0

_Handler = Callable[[LiveCall, Any], Awaitable[Result]]
# A message, with its kind and the attempt and call that it is about.
_Incoming = tuple[str | None, RunnerMessage, LiveAttempt | None, LiveCall | None]


class Worker:
    """Serves one runner. Messages are received in the stream's thread, and handled on the loop.

    So pings and cancellations get past a loop that the user's code has blocked.
    """

    def __init__(self, address: str, pool: str, name: str) -> None:
        self._address = address
        self._hello = Hello(pool=pool, worker=name, protocol=_PROTOCOL)
        self._root = Path.cwd()
        self._user_code = UserCode(self._root)
        self._loop = asyncio.SelectorEventLoop()
        self._stream = Stream(self._loop)
        self._watchdog = Watchdog(
            self._stream, self._user_code, lambda call: self._answer(call, call.cancelled_result())
        )
        self._attempts: dict[int, LiveAttempt] = {}
        self._calls: dict[int, LiveCall] = {}
        self._model_requests = ModelRequests(self._stream, self._calls)
        self._tasks: dict[LiveCall, asyncio.Task[None]] = {}
        self._first_call: SimpleQueue[tuple[LiveCall, Describe]] | None = SimpleQueue()
        self._inbox: SimpleQueue[list[_Incoming]] = SimpleQueue()
        self._serving = False

    def serve(self) -> None:
        """Loads the project, and serves calls until the stream ends, which ends the process."""
        end_on_sigterm()
        first_call = self._first_call
        assert first_call is not None
        # Before the stream's thread imports more of gRPC.
        watch_connections(self._model_requests)
        self._stream.open(self._address, self._hello, self._receive, _end_process)
        contain(self._loop)
        put_on_path(self._root)
        # No loop runs yet, so a module may call asyncio.run as it is imported.
        asyncio.set_event_loop(self._loop)
        call, request = first_call.get()
        self._answer(call, self._load(request))
        # Loading the project may have changed both.
        asyncio.set_event_loop(self._loop)
        end_on_sigterm()
        self._base_context = contextvars.copy_context()
        self._watchdog.start()
        self._serving = True
        self._loop.call_soon(self._handle_inbox)
        while True:
            # asyncio lets the first two out of the loop, after giving them to whoever awaits the task.
            with contextlib.suppress(SystemExit, KeyboardInterrupt, Interrupted):
                self._loop.run_forever()

    def _load(self, request: Describe) -> Result:
        self._handlers: dict[str, _Handler] = {}
        try:
            self._tracker = ReadTracker(self._root)
            self._project = discover(self._root, request, self._tracker)
        except Fault as fault:
            return Result(error=fault.error)
        except BaseException as exception:
            return Result(error=describe(exception, "load-failed", self._user_code))
        invocations = Invocations(self._project, self._stream, self._user_code)
        self._handlers = {
            "invoke": invocations.invoke,
            "run_agent": invocations.run_agent,
            "classify": invocations.classify,
            "report": Reporters(self._project, self._stream, self._user_code).report,
            "digest_files": self._digest_files,
            "describe": self._describe_again,
        }
        return Result(catalog=self._project.catalog)

    async def _describe_again(self, call: LiveCall, request: Describe) -> Result:
        return Result(catalog=self._project.catalog)

    async def _digest_files(self, call: LiveCall, request: DigestFiles) -> Result:
        if request.experiment:
            digests = await asyncio.to_thread(self._tracker.possible, request.experiment, request.function)
        else:
            digests = await asyncio.to_thread(self._tracker.digests, list(request.paths))
        return Result(digests=FileDigests(digests=digests))

    # In the stream's thread.

    def _receive(self, messages: Iterable[RunnerMessage]) -> None:
        batch: list[_Incoming] = []
        for message in messages:
            kind, call = message.WhichOneof("body"), None
            attempt = self._attempts.get(message.attempt)
            if attempt is None and message.HasField("start"):
                attempt = LiveAttempt(
                    message.attempt, message.start, self._loop, self._stream, self._user_code
                )
                self._attempts[attempt.id] = attempt
                batch.append(("start", message, attempt, None))
            if kind in _CALLS:
                call = self._calls[message.call] = Call(message.call, kind, attempt, self._user_code)
                if kind == "describe" and self._first_call is not None:
                    self._first_call.put((call, message.describe))
                    self._first_call = None
                    continue
            elif kind == "cancel":
                if (call := self._calls.get(message.call)) is None:
                    continue
                self._mark_cancelled(call)
            elif kind == "end" and attempt is not None:
                attempt.ended = True
                del self._attempts[attempt.id]
                for unfinished in attempt.calls.copy():
                    self._mark_cancelled(unfinished)
            elif kind != "answer":
                self._serve_at_once(kind, message, attempt)
                continue
            elif self._model_requests.hear(message.call, message.answer):
                continue
            batch.append((kind, message, attempt, call))
        if batch:
            self._inbox.put(batch)
            if self._serving:
                self._loop.call_soon_threadsafe(self._handle_inbox)

    def _serve_at_once(self, kind: str | None, message: RunnerMessage, attempt: LiveAttempt | None) -> None:
        if kind == "ping":
            self._stream.send(WorkerMessage(call=message.call, pong=Done()))
        elif kind == "tunnel" and attempt is not None and attempt.otlp_port is not None:
            attempt.otlp_port.feed(message.tunnel)

    def _mark_cancelled(self, call: LiveCall) -> None:
        if call.cancelled_at is None:
            call.stood = call.stack()
            if call.processes:
                call.processes.mark()
            call.cancelled_at = time.monotonic()
            self._watchdog.ensure_result(call)

    # In any thread.

    def _answer(self, call: LiveCall, result: Result) -> None:
        if self._calls.pop(call.number, None) is None:
            return
        call.answered = True
        self._model_requests.end_call(call, result)
        if call.processes and call.cancelled_at is not None:
            call.processes.kill()
        if call.attempt is not None:
            call.attempt.calls.discard(call)
            call.attempt.flush_log(tail=call.kind == "invoke")
            if call.cancelled_at is not None and hasattr(call.attempt, "reads"):
                # A timeout is an outcome, and is kept for as long as these stay the same.
                result.reads.update(call.attempt.reads.drain())
        self._stream.send(WorkerMessage(attempt=call.attempt_id, call=call.number, result=result))

    # On the loop.

    def _handle_inbox(self) -> None:
        try:
            while not self._inbox.empty():
                for incoming in self._inbox.get():
                    self._handle(*incoming)
        except Exception:
            give_up(traceback.format_exc())

    def _handle(
        self, kind: str | None, message: RunnerMessage, attempt: LiveAttempt | None, call: LiveCall | None
    ) -> None:
        if call is not None:
            if kind == "cancel":
                call.cancel()
            else:
                assert kind is not None
                self._begin(call, self._handlers[kind], getattr(message, kind))
        elif attempt is None:
            return
        elif kind == "answer":
            attempt.hear(message.call, message.answer)
        elif kind == "start":
            attempt.open(self._project, self._tracker, self._base_context)
        else:
            for unfinished in attempt.calls.copy():
                self._mark_cancelled(unfinished)
                unfinished.cancel()
            attempt.close()

    def _begin(self, call: LiveCall, handler: _Handler, request: object) -> None:
        if call.attempt is None:
            call.base_context = self._base_context
        else:
            call.base_context = call.attempt.context
            call.attempt.calls.add(call)
        serving = self._serve_call(call, handler, request)
        self._tasks[call] = asyncio.Task(serving, loop=self._loop, context=call.new_context())

    async def _serve_call(self, call: LiveCall, handler: _Handler, request: object) -> None:
        try:
            call.task = self._tasks[call]
            result = await handler(call, request) if call.cancelled_at is None else call.cancelled_result()
            if call.cancelled_at is not None:
                await self._model_requests.let_senders_end(call)
        except BaseException:
            message = wire_text(f"The worker failed:\n{traceback.format_exc()}")
            result = (
                call.cancelled_result() if call.cancelled_at else Result(error=new_error("internal", message))
            )
        call.task = None
        del self._tasks[call]
        self._answer(call, result)


def _end_process() -> None:
    """Has the main thread end the process. If the user's code keeps it from that, this thread does."""
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    time.sleep(_SECONDS_TO_END)
    exit_now(os.EX_OK)
