"""A project's connection to the services, for the command line and for `Client`."""

import contextlib
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Self, TypeVar

# Read when gRPC loads. Its fork handlers and its own logs would both write to the terminal.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc

from proveout._client import remote
from proveout._client.embedded import Embedded
from proveout._project.root import Project, load_project
from proveout._worker.launcher import Launcher
from proveout_common.rpc.faults import Fault, faults_from
from proveout_common.rpc.peer import SERVICES, find_peer
from proveout_common.rpc.places import StorePlace, store_place
from proveout_common.rpc.transport import GRPC_OPTIONS
from proveout_common.text.i18n import N_
from proveout_protos import runner_pb2
from proveout_protos.judge_pb2_grpc import JudgeStub
from proveout_protos.runner_pb2_grpc import RunnerStub
from proveout_protos.sandbox_pb2_grpc import SandboxStub
from proveout_protos.viewer_pb2_grpc import ViewerStub
from proveout_protos.worker_pb2 import Selection

_DEFAULT_FOLDER = ".proveout"
_FILES = ("PROVEOUT_TLS_CA", "PROVEOUT_TOKEN_FILE", "PROVEOUT_RUNNER_TOKEN_FILE")
_LONGEST_FAREWELL = 5.0

_Result = TypeVar("_Result")


class Connection:
    """Gives a stub of each service, and starts the workers that a run needs.

    A service that has an address is remote, and the others run in this process. `results` is `--results`.
    """

    def __init__(self, project: Project, results: str | None = None) -> None:
        self._project = project
        self.results = _store_place(project, results)
        # For logs and the judge's cache, which are never in a database.
        self.folder = self.results if isinstance(self.results, Path) else project.root / _DEFAULT_FOLDER
        self._exits = contextlib.ExitStack()
        self._channel: grpc.Channel | None = None
        self._launchers: dict[str, Launcher] = {}
        self._embedded: Embedded | None = None
        self._remote_channels: dict[str, list[grpc.Channel]] = {}
        # The services that have an address. The others are embedded.
        self.remote = {name: peer for name in SERVICES if (peer := find_peer(name, project.environ))}
        if results and "runner" in self.remote:
            message = N_(
                "--results cannot be used with the runner at {address}, which has its own store. "
                "Leave it out, or set PROVEOUT_RUNNER_ADDRESS to nothing."
            )
            raise Fault("usage", message.format(address=self.remote["runner"]))

    @classmethod
    def here(cls, results: str | None) -> Self:
        """For the project around the working directory."""
        return cls(load_project(Path.cwd()), results)

    def __enter__(self) -> Self:
        if "runner" not in self.remote:
            self._services()
        return self

    def __exit__(self, *_: object) -> None:
        # The services go first: a run that they cancel still needs its workers, for its teardowns.
        with self._exits:
            if "runner" in self.remote:
                self._end_remote_runs()
            if self._embedded:
                self._embedded.close()

    @property
    def has_no_store(self) -> bool:
        """Whether the store is known not to exist, without starting the services."""
        return "runner" not in self.remote and isinstance(self.results, Path) and not self.results.exists()

    @property
    def store_name(self) -> str:
        return str(self.remote.get("runner") or self.results)

    @property
    def runner(self) -> RunnerStub:
        return RunnerStub(self._channels("runner")[0])

    @property
    def sandbox(self) -> SandboxStub:
        return self.brokers[0]

    @property
    def brokers(self) -> list[SandboxStub]:
        """A stub for each replica of the sandbox broker that answers."""
        return [SandboxStub(channel) for channel in self._channels("sandbox")]

    @property
    def judge(self) -> JudgeStub:
        return JudgeStub(self._channels("judge")[0])

    @property
    def viewer(self) -> ViewerStub:
        return ViewerStub(self._connect())

    def discover(self, selection: Selection) -> runner_pb2.DiscoverResponse:
        with contextlib.closing(self._launch()) as launcher, faults_from("runner"):
            launcher.supervise(self._channels("runner")[0])
            return self.runner.Discover(runner_pb2.DiscoverRequest(pool=launcher.pool, selection=selection))

    def accept(
        self, changes: Sequence[str], selection: Selection, options: runner_pb2.RunOptions
    ) -> runner_pb2.AcceptResponse:
        request = runner_pb2.AcceptRequest(
            selection=selection, options=options, settings=self._project.settings, changes=changes
        )
        with contextlib.closing(self._launch()) as launcher, faults_from("runner"):
            launcher.supervise(self._channels("runner")[0])
            request.pool = launcher.pool
            return self.runner.Accept(request)

    def start_run(self, selection: Selection, options: runner_pb2.RunOptions) -> str:
        """Starts a run and its workers, and returns the run's id."""
        launcher = self._launch()
        group = self._project.environ.get("PROVEOUT_GROUP", "")
        options.group = options.group or os.fsencode(group).decode(errors="replace")
        if self.folder != self.results and not options.dry_run:
            _hide_from_git(self.folder)
        commit, dirty = _git_state(self._project.root)
        launcher.supervise(self._channels("runner")[0])
        request = runner_pb2.StartRunRequest(
            pool=launcher.pool,
            selection=selection,
            options=options,
            settings=self._project.settings,
            commit=commit,
            dirty=dirty,
            request_id=launcher.pool,
        )
        run = self._retrying(lambda: self._start(request))
        self._launchers[run] = launcher
        return run

    def watch(self, run: str) -> Iterator[runner_pb2.WatchRunResponse]:
        """A run's events until its result. A remote runner's go on after a broken link."""
        with faults_from("runner"):
            if peer := self.remote.get("runner"):
                yield from remote.watch_run(peer, self.runner, run)
            else:
                call = self.runner.WatchRun(runner_pb2.WatchRunRequest(run=run))
                try:
                    yield from call
                finally:
                    call.cancel()
        if launcher := self._launchers.pop(run, None):
            launcher.close()

    def cancel(self, run: str) -> None:
        self._retrying(lambda: self.runner.CancelRun(runner_pb2.CancelRunRequest(run=run)))

    def answer(self, run: str, *, keep: bool) -> None:
        """Answers the run's question: whether to keep stored attempts that would run again."""
        self._retrying(lambda: self.runner.AnswerRun(runner_pb2.AnswerRunRequest(run=run, keep=keep)))

    def _launch(self) -> Launcher:
        environ = self._project.environ
        if peer := self.remote.get("runner"):
            # A worker has another current folder, against which these files' paths would not hold.
            files = {
                name: os.path.abspath(os.path.expanduser(environ[name]))
                for name in _FILES
                if environ.get(name)
            }
            launcher = Launcher(self._project.root, str(peer), environ | files)
        else:
            launcher = Launcher(self._project.root, self._services().address, environ)
        self._exits.callback(launcher.close)
        return launcher

    def _start(self, request: runner_pb2.StartRunRequest) -> str:
        if not request.options.WhichOneof("mode"):
            return str(self.runner.StartRun(request).run)
        try:
            return str(self.runner.StartRunInMode(runner_pb2.StartRunInModeRequest(request=request)).run)
        except grpc.RpcError as failure:
            if failure.code() != grpc.StatusCode.UNIMPLEMENTED:
                raise
            message = N_(
                "The runner is too old for this command, so nothing was run. Upgrade proveout there."
            )
            raise Fault("runner-too-old", message) from None

    def _retrying(self, call: Callable[[], _Result]) -> _Result:
        with faults_from("runner"):
            return remote.retrying(self.remote["runner"], call) if "runner" in self.remote else call()

    def _end_remote_runs(self) -> None:
        """If the runner cannot be told, it cancels them itself once it misses their launchers."""
        for run in list(self._launchers):
            with contextlib.suppress(grpc.RpcError, Fault):
                self.runner.CancelRun(runner_pb2.CancelRunRequest(run=run), timeout=_LONGEST_FAREWELL)
                for _ in self.watch(run):
                    pass

    def _services(self) -> Embedded:
        if self._embedded is None:
            self._embedded = Embedded(self._project.root, self.results, self.folder, self._project.environ)
        return self._embedded

    def _channels(self, service: str) -> list[grpc.Channel]:
        if service not in self.remote:
            return [self._connect()]
        if service not in self._remote_channels:
            self._remote_channels[service] = remote.connect(self.remote[service], self._exits)
        return self._remote_channels[service]

    def _connect(self) -> grpc.Channel:
        if self._channel is None:
            self._services().wait_until_ready()
            self._channel = self._exits.enter_context(
                grpc.insecure_channel(self._services().address, options=GRPC_OPTIONS)
            )
        return self._channel


def _store_place(project: Project, flag: str | None) -> StorePlace:
    """Where the store is. A flag is relative to where it was typed, and a setting to the project's root."""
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
