"""A project's link to the services: their stubs, and a pool of workers for each run."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Self

# Read when gRPC loads. Its fork handlers and its own logs would both write to the terminal.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc

from proveout._embedded import Embedded
from proveout._project import Project
from proveout._worker.launcher import Launcher
from proveout_common.faults import Fault
from proveout_common.places import StorePlace, store_place
from proveout_common.transport import GRPC_OPTIONS
from proveout_protos import runner_pb2
from proveout_protos.judge_pb2_grpc import JudgeStub
from proveout_protos.runner_pb2_grpc import RunnerStub
from proveout_protos.sandbox_pb2_grpc import SandboxStub
from proveout_protos.viewer_pb2_grpc import ViewerStub
from proveout_protos.worker_pb2 import Selection

_DEFAULT_FOLDER = ".proveout"


class Connection:
    def __init__(self, project: Project, results: str | None = None) -> None:
        self._project = project
        self.results = _store_place(project, results)
        # For logs and the judge's cache, which are never in a database.
        self.folder = self.results if isinstance(self.results, Path) else project.root / _DEFAULT_FOLDER
        self._exits = contextlib.ExitStack()
        self._channel: grpc.Channel | None = None
        self._launchers: dict[str, Launcher] = {}

    def __enter__(self) -> Self:
        self._services = Embedded(self._project.root, self.results, self.folder, self._project.environ)
        return self

    def __exit__(self, *_: object) -> None:
        # The services go first: a run that they cancel still needs its workers, for its teardowns.
        with self._exits:
            self._services.close()

    @property
    def has_no_store(self) -> bool:
        """As far as can be told without the services."""
        return isinstance(self.results, Path) and not self.results.exists()

    @property
    def runner(self) -> RunnerStub:
        return RunnerStub(self._connect())

    @property
    def sandbox(self) -> SandboxStub:
        return SandboxStub(self._connect())

    @property
    def judge(self) -> JudgeStub:
        return JudgeStub(self._connect())

    @property
    def viewer(self) -> ViewerStub:
        return ViewerStub(self._connect())

    def discover(self, selection: Selection) -> runner_pb2.DiscoverResponse:
        with contextlib.closing(self._launch()) as launcher, _runner_faults():
            launcher.supervise(self._connect())
            return self.runner.Discover(runner_pb2.DiscoverRequest(pool=launcher.pool, selection=selection))

    def start_run(self, selection: Selection, options: runner_pb2.RunOptions) -> str:
        launcher = self._launch()
        group = self._project.environ.get("PROVEOUT_GROUP", "")
        options.group = options.group or os.fsencode(group).decode(errors="replace")
        if self.folder != self.results and not options.dry_run:
            _hide_from_git(self.folder)
        commit, dirty = _git_state(self._project.root)
        launcher.supervise(self._connect())
        request = runner_pb2.StartRunRequest(
            pool=launcher.pool,
            selection=selection,
            options=options,
            settings=self._project.settings,
            commit=commit,
            dirty=dirty,
        )
        with _runner_faults():
            run = self.runner.StartRun(request).run
        self._launchers[run] = launcher
        return run

    def watch(self, run: str) -> Iterator[runner_pb2.WatchRunResponse]:
        call = self.runner.WatchRun(runner_pb2.WatchRunRequest(run=run))
        try:
            with _runner_faults():
                yield from call
        finally:
            call.cancel()
        if launcher := self._launchers.pop(run, None):
            launcher.close()

    def cancel(self, run: str) -> None:
        with _runner_faults():
            self.runner.CancelRun(runner_pb2.CancelRunRequest(run=run))

    def _launch(self) -> Launcher:
        launcher = Launcher(self._project.root, self._services.address, self._project.environ)
        self._exits.callback(launcher.close)
        return launcher

    def _connect(self) -> grpc.Channel:
        if self._channel is None:
            self._services.wait_until_ready()
            self._channel = self._exits.enter_context(
                grpc.insecure_channel(self._services.address, options=GRPC_OPTIONS)
            )
        return self._channel


@contextlib.contextmanager
def _runner_faults() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as failure:
        raise Fault.from_rpc(failure, "runner") from None


def _store_place(project: Project, flag: str | None) -> StorePlace:
    """A flag is relative to where it was typed, and a setting to the project's root."""
    place = flag or project.environ.get("PROVEOUT_RESULTS") or project.results or _DEFAULT_FOLDER
    return store_place(place, Path.cwd() if flag else project.root, project.environ, project.blobs)


def _hide_from_git(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.mkdir(exist_ok=True)
        (folder / ".gitignore").write_text("*\n")


def _git_state(root: Path) -> tuple[str, bool]:
    """The commit that the project is at, and whether its tracked files differ from it."""
    if not any((folder / ".git").exists() for folder in (root, *root.parents)):
        return "", False
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno", "."]
    try:
        lines = subprocess.run(command, cwd=root, capture_output=True, timeout=5).stdout.splitlines()
    except (OSError, subprocess.TimeoutExpired):
        return "", False
    commit = next((line.split()[2].decode() for line in lines if line.startswith(b"# branch.oid ")), "")
    return commit if commit.isalnum() else "", any(not line.startswith(b"#") for line in lines)
