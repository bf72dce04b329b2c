"""Starts and kills a pool's worker processes, on the runner's orders."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING

from proveout._worker import PACKAGE

if TYPE_CHECKING:
    import grpc

    from proveout_protos.worker_pb2 import SuperviseResponse

_TAIL_BYTES = 8192
# For the user's atexit handlers and unflushed files.
_GRACE = 1.0
_RECONNECT_PAUSE = 0.5
# In the stack that a crash prints, these would crowd the user's own lines out.
_NOISE = (
    f'  File "{PACKAGE}{os.sep}',
    f'  File "{Path(os.__file__).with_name("asyncio")}{os.sep}',
    '  File "<frozen ',
    "Extension modules: ",
)

# The worker's id, its exit code and the end of its output.
_Exit = tuple[str, int, str]


class Launcher:
    """A pool of workers for one run or one Discover. Worker "0" starts at once, while gRPC still loads."""

    def __init__(self, root: Path, address: str, environ: Mapping[str, str]) -> None:
        self.pool = os.urandom(8).hex()
        self._root = root
        self._address = address
        self._environ = {"GRPC_VERBOSITY": "NONE", **environ, "GRPC_ENABLE_FORK_SUPPORT": "0"}
        # It would strip the assertions out of the libraries that evals check with.
        self._environ.pop("PYTHONOPTIMIZE", None)
        self._exits: SimpleQueue[_Exit | None] = SimpleQueue()
        self._workers: dict[str, _WorkerProcess] = {}
        self._lock = threading.Lock()
        self._closed = False
        self._hang_up: Callable[[], object] | None = None
        self._launch("0")

    def supervise(self, channel: "grpc.Channel") -> None:
        """Takes the runner's orders, in a thread, until `close`."""
        arguments = channel, self._report_to(channel)
        threading.Thread(
            target=self._follow_orders, args=arguments, name="proveout-launcher", daemon=True
        ).start()

    def close(self) -> None:
        """Ends every worker, and what it started."""
        with self._lock:
            self._closed = True
            workers = list(self._workers.values())
        if self._hang_up is not None:
            self._hang_up()
        self._exits.put(None)
        try:
            for worker in workers:
                worker.ask_to_end()
            deadline = time.monotonic() + _GRACE
            for worker in workers:
                worker.ended.wait(deadline - time.monotonic())
        finally:
            for worker in workers:
                worker.kill()
        for worker in workers:
            worker.ended.wait(_GRACE)

    def _report_to(self, channel: "grpc.Channel") -> "Iterable[SuperviseResponse]":
        from proveout_protos import worker_pb2, worker_pb2_grpc

        def requests(exits: SimpleQueue[_Exit | None]) -> Iterable[worker_pb2.SuperviseRequest]:
            yield worker_pb2.SuperviseRequest(pool=self.pool)
            for worker, code, output in iter(exits.get, None):
                exited = worker_pb2.WorkerExit(worker=worker, code=code, output=output)
                yield worker_pb2.SuperviseRequest(exited=exited)

        stub = worker_pb2_grpc.WorkerStub(channel)
        orders = stub.Supervise(iter(requests(self._exits)), wait_for_ready=True)
        self._hang_up = orders.cancel
        return orders

    def _follow_orders(self, channel: "grpc.Channel", orders: "Iterable[SuperviseResponse]") -> None:
        """Launches and kills as told. A stream that breaks is opened again, since the run goes on."""
        import grpc

        while True:
            with contextlib.suppress(grpc.RpcError):
                for order in orders:
                    if order.WhichOneof("order") == "launch":
                        self._launch(order.launch)
                    elif worker := self._workers.get(order.kill):
                        worker.kill()
            # The old stream's reader of this queue would swallow the next report.
            ended, self._exits = self._exits, SimpleQueue()
            ended.put(None)
            time.sleep(_RECONNECT_PAUSE)
            with self._lock:
                if self._closed:
                    return
                try:
                    orders = self._report_to(channel)
                except ValueError:
                    # The channel is closed, and this launcher is about to be.
                    return

    def _launch(self, name: str) -> None:
        def exited(code: int, output: str) -> None:
            with self._lock:
                del self._workers[name]
            if not self._address.startswith("unix:"):
                from proveout._worker.running.stream import OwnSecrets

                output = OwnSecrets(self._environ).mask(output)
            self._exits.put((name, code, output))

        with self._lock:
            if self._closed or name in self._workers:
                return
            try:
                arguments = [self._address, self.pool, name]
                self._workers[name] = _WorkerProcess(arguments, self._root, self._environ, exited)
            except (OSError, ValueError) as error:
                self._exits.put((name, 126, f"The worker could not be started: {error!r}"))


class _WorkerProcess:
    """A worker in a session of its own, so that Ctrl+C does not reach it and its children die with it."""

    def __init__(
        self, arguments: list[str], root: Path, environ: Mapping[str, str], exited: Callable[[int, str], None]
    ) -> None:
        self.ended = threading.Event()
        self._tail = b""
        # Nothing is ever written to this pipe. The worker dies when it closes, however this process ends.
        theirs, self._lifeline = os.pipe()
        try:
            self._process = subprocess.Popen(
                # -P keeps the project's files from standing in for modules that the worker needs.
                [sys.executable, "-P", "-m", "proveout._worker", *arguments, str(theirs)],
                cwd=root,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                pass_fds=(theirs,),
                start_new_session=True,
            )
        except BaseException:
            os.close(self._lifeline)
            raise
        finally:
            os.close(theirs)
        threading.Thread(target=self._wait, args=(exited,), name="proveout-worker", daemon=True).start()

    def ask_to_end(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        if not self.ended.is_set():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _wait(self, exited: Callable[[int, str], None]) -> None:
        reader = threading.Thread(target=self._keep_tail, name="proveout-worker-output", daemon=True)
        reader.start()
        code = self._process.wait()
        self.kill()
        os.close(self._lifeline)
        self.ended.set()
        # A child that left the session can hold the pipe open for good.
        reader.join(0.5)
        tail = self._tail
        if len(tail) == _TAIL_BYTES:
            # Half of a secret would get past masking.
            tail = tail.partition(b"\n")[2]
        lines = tail.decode("utf-8", "replace").splitlines()
        if code < 0:
            lines = [line for line in lines if line and not line.startswith(_NOISE)]
        exited(code, "\n".join(lines))

    def _keep_tail(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            while data := output.read(65536):
                self._tail = (self._tail + data)[-_TAIL_BYTES:]
