"""Runs the services inside this process, on a private unix socket."""

import asyncio
import contextlib
import functools
import os
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from proveout_common.host.logs import log, log_to, stop_logging
from proveout_common.rpc.places import StorePlace

_FOLDER_PREFIX = "proveout-socket-"
# A unix socket's path has room for about 100 bytes.
_LONGEST_TEMP_PATH = 60


class Embedded:
    """The services, which start in the background so that a worker can start beside them."""

    def __init__(self, root: Path, results: StorePlace, folder: Path, environ: Mapping[str, str]) -> None:
        self._folder = _socket_folder()
        self.address = f"unix:{self._folder}/grpc"
        self._exits = contextlib.AsyncExitStack()
        self._started = asyncio.run_coroutine_threadsafe(
            self._start(root, results, folder, environ), _service_loop()
        )

    def wait_until_ready(self) -> None:
        self._started.result()

    def close(self) -> None:
        """Ends every run, and returns when their sandboxes are gone."""
        try:
            self._started.exception()
            asyncio.run_coroutine_threadsafe(self._exits.aclose(), _service_loop()).result()
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)
            _remove_dead_sockets(self._folder.parent)

    async def _start(self, root: Path, results: StorePlace, folder: Path, environ: Mapping[str, str]) -> None:
        from proveout_common.rpc.peer import find_peer
        from proveout_common.serving.server import serving
        from proveout_judge.service import JudgeService
        from proveout_runner.service import RunnerService
        from proveout_runner.viewer.service import ViewerService
        from proveout_sandbox.service import SandboxService

        self._exits.callback(stop_logging, log_to(folder / "logs" / "services.log"))
        runner = RunnerService(results, environ, sandbox_address=self.address, judge_address=self.address)
        judge = JudgeService(environ, folder / "judge")
        broker = SandboxService(environ, hidden=[root, folder])
        viewer = ViewerService(find_peer("runner", environ) or results)
        await self._exits.enter_async_context(serving(self.address, viewer, runner, judge, broker))


def _socket_folder() -> Path:
    try:
        temp = tempfile.gettempdir()
        parent = temp if len(os.fsencode(temp)) <= _LONGEST_TEMP_PATH else "/tmp"
        return Path(tempfile.mkdtemp(prefix=_FOLDER_PREFIX, dir=parent))
    except OSError:
        # `clean` must start when the only disk is full.
        if not os.path.isdir("/dev/shm"):
            raise
        return Path(tempfile.mkdtemp(prefix=_FOLDER_PREFIX, dir="/dev/shm"))


@functools.cache
def _service_loop() -> asyncio.AbstractEventLoop:
    """The services' event loop: one for the whole process, as grpc.aio wants.

    It has a thread of its own, so that a caller who blocks, as on a full pipe, cannot stall a heartbeat.
    """
    import uvloop

    loop = uvloop.new_event_loop()
    loop.set_exception_handler(
        lambda _, context: log().error(context["message"], exc_info=context.get("exception"))
    )
    threading.Thread(target=loop.run_forever, name="proveout-services", daemon=True).start()
    return loop


def _remove_dead_sockets(parent: Path) -> None:
    """Removes the sockets that killed processes left behind."""
    for path in parent.glob(f"{_FOLDER_PREFIX}*/grpc"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            status = path.parent.lstat()
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > 3600:
                try:
                    probe.connect(str(path))
                except ConnectionRefusedError:
                    shutil.rmtree(path.parent)
