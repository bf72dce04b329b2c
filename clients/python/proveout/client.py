"""Starts, watches, reads and compares runs from Python. Its data are the objects of `--json`, as dicts."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, Self

from proveout._client.connection import Connection
from proveout._client.sides import side_of
from proveout._json.attempts import attempt_detail, attempt_line
from proveout._json.comparison import comparison_object
from proveout._json.runs import RunLines, acceptance_object, experiment_object, run_object
from proveout._project.arguments import concurrency_fields
from proveout._project.root import load_project
from proveout_common.rpc.faults import Fault
from proveout_common.text.display import located
from proveout_protos import runner_pb2
from proveout_protos.model_pb2 import VERDICT_ERRORED, VERDICT_FAILED
from proveout_protos.worker_pb2 import Selection

# isort: split
# The connection sets gRPC's variables, so it has to be imported first.
import grpc

__all__ = ["Client", "ClientError"]

_RERUN = {"errored": VERDICT_ERRORED, "failed": VERDICT_FAILED}
_KEEP_SANDBOX = {
    None: runner_pb2.KEEP_SANDBOX_UNSPECIFIED,
    "failed": runner_pb2.KEEP_SANDBOX_FAILED,
    "all": runner_pb2.KEEP_SANDBOX_ALL,
}


class ClientError(Exception):
    """A call was refused or failed. `code` is stable, such as "attempt-not-found"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class Client:
    """A project's runs. Use it in a `with` block: leaving the block cancels the runs that are still going.

    Args:
        project: Any folder of the project.
        results: Where results are stored, as `--results` says it.
    """

    def __init__(
        self, project: str | os.PathLike[str] = ".", *, results: str | os.PathLike[str] | None = None
    ) -> None:
        self._folder = Path(project).absolute()
        self._results = None if results is None else os.fspath(results)
        self._open: Connection | None = None

    def __enter__(self) -> Self:
        if self._open is not None:
            raise RuntimeError("This Client is open already.")
        if not self._folder.is_dir():
            raise ClientError("project-not-found", f"There is no folder {self._folder}.")
        with _client_errors():
            project = load_project(self._folder)
            self._root = project.root
            self._open = Connection(project, self._results).__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        connection, self._open = self._connection, None
        with _client_errors():
            connection.__exit__()

    def start(
        self,
        experiments: str | Iterable[str] = (),
        evals: str | Iterable[str] = (),
        *,
        tags: str | Iterable[str] = (),
        runs: int | None = None,
        max_concurrency: int | Literal["auto"] | None = None,
        timeout: float | None = None,
        budget: float | None = None,
        force: bool = False,
        dry_run: bool = False,
        strict: bool | None = None,
        early_exit: bool | None = None,
        keep_sandbox: Literal["failed", "all"] | None = None,
        min_pass_rate: float | None = None,
        allow_failures: bool = False,
        group: str | None = None,
        regrade: bool = False,
        rerun: str | Iterable[str] = (),
    ) -> str:
        """Starts a run, and returns its id at once. The arguments are those of `proveout run`.
        With `regrade`, it is `proveout regrade`.

        Whatever goes wrong later, an eval file that does not load included, is in the run's result.
        """
        if keep_sandbox not in _KEEP_SANDBOX:
            raise ValueError(f'keep_sandbox must be "failed", "all" or None, not {keep_sandbox!r}.')
        if not (redrawn := set(_several(rerun))) <= _RERUN.keys():
            raise ValueError(f'rerun takes "errored" and "failed", not {rerun!r}.')
        options = runner_pb2.RunOptions(
            runs=runs,
            **concurrency_fields(max_concurrency),
            timeout=timeout,
            budget=budget,
            force=force,
            rerun=[_RERUN[name] for name in sorted(redrawn)],
            dry_run=dry_run,
            strict=strict,
            early_exit=early_exit,
            keep_sandbox=_KEEP_SANDBOX[keep_sandbox],
            min_pass_rate=min_pass_rate,
            allow_failures=allow_failures,
            group=group or "",
            regrade=runner_pb2.RegradeOptions() if regrade else None,
        )
        selection = Selection(experiments=_several(experiments), evals=_several(evals), tags=_several(tags))
        with _client_errors():
            return self._connection.start_run(selection, options)

    def watch(self, run: str) -> Iterator[dict[str, Any]]:
        """Yields the lines of a run that this client started, from its beginning. The last is the result."""
        lines = RunLines()
        with _client_errors():
            for response in self._connection.watch(run):
                for event in response.events:
                    yield from lines.of(event)

    def wait(self, run: str) -> dict[str, Any]:
        """Waits for a run that this client started to end, and returns its result line."""
        (result,) = (line for line in self.watch(run) if line["type"] == "result")
        return result

    def cancel(self, run: str) -> None:
        """Interrupts a run, and returns at once. Its finished attempts stay."""
        with _client_errors():
            self._connection.cancel(run)

    def accept(
        self,
        changes: str | Iterable[str] = (),
        experiments: str | Iterable[str] = (),
        evals: str | Iterable[str] = (),
        *,
        tags: str | Iterable[str] = (),
        timeout: float | None = None,
        strict: bool | None = None,
    ) -> dict[str, Any]:
        """Keeps stored results across the named changes, and returns what `proveout accept --json` writes.

        With no changes, it only lists those that could be accepted.
        """
        selection = Selection(experiments=_several(experiments), evals=_several(evals), tags=_several(tags))
        options = runner_pb2.RunOptions(timeout=timeout, strict=strict)
        with _client_errors():
            return acceptance_object(self._connection.accept(list(_several(changes)), selection, options))

    def runs(self, limit: int = 100) -> list[dict[str, Any]]:
        """Stored runs, newest first. `result` is None while a run goes on, and if it was killed."""
        with _client_errors():
            records = self._connection.runner.ListRuns(runner_pb2.ListRunsRequest(limit=limit)).runs
        return [run_object(record) for record in records[:limit]]

    def attempts(
        self,
        experiments: str | Iterable[str] = (),
        evals: str | Iterable[str] = (),
        *,
        run: str | None = None,
        history: bool = False,
    ) -> Iterator[dict[str, Any]]:
        """Yields stored attempt lines: the latest of each eval, those of one run, or with `history` all."""
        if run is not None and history:
            raise ValueError("Pass run or history, not both.")
        for response in self._listing(experiments, evals, run, history):
            yield from map(attempt_line, response.attempts)

    def summaries(
        self,
        experiments: str | Iterable[str] = (),
        evals: str | Iterable[str] = (),
        *,
        run: str | None = None,
    ) -> list[dict[str, Any]]:
        """Each experiment's statistics, as in a result line: over its latest results, or those of one run."""
        responses = self._listing(experiments, evals, run, history=False)
        return [experiment_object(summary) for response in responses for summary in response.experiments]

    def compare(
        self, a: str, b: str, evals: str | Iterable[str] = (), *, detect: float | None = None
    ) -> dict[str, Any]:
        """What `proveout compare A B --json` writes. A side is written as there: "codex", "codex@HEAD~1"."""
        runner = self._connection.runner
        with _client_errors():
            request = runner_pb2.CompareRequest(
                a=side_of(a, self._root), b=side_of(b, self._root), evals=_several(evals), detect=detect
            )
            return comparison_object(runner.Compare(request))

    def compare_by_running(
        self,
        a: str,
        b: str,
        evals: str | Iterable[str] = (),
        *,
        margin: float | None = None,
        seed: int = 0,
        runs: int | None = None,
        max_concurrency: int | Literal["auto"] | None = None,
        budget: float | None = None,
    ) -> dict[str, Any]:
        """Waits for what `proveout compare A B --run --json` writes."""
        paired = runner_pb2.PairedOptions(a=a, b=b, margin=margin or 0.0, seed=seed)
        options = runner_pb2.RunOptions(
            runs=runs, budget=budget, paired=paired, **concurrency_fields(max_concurrency)
        )
        last: dict[str | None, runner_pb2.RunEvent] = {}
        with _client_errors():
            run = self._connection.start_run(Selection(evals=_several(evals)), options)
            for response in self._connection.watch(run):
                last.update((event.WhichOneof("event"), event) for event in response.events)
            if (result := last["result"].result).HasField("error"):
                raise Fault.of(result.error)
        if "comparison" not in last:
            raise ClientError("interrupted", "The run was interrupted before it had a plan.")
        return comparison_object(last["comparison"].comparison)

    def attempt(self, locator: str) -> dict[str, Any]:
        """One attempt with its evidence, as `proveout show @LOCATOR --json` writes it."""
        with _client_errors():
            found = self._connection.runner.GetAttempt(runner_pb2.GetAttemptRequest(locator=locator))
        return attempt_detail(found.attempt, found.evidence)

    def patch(self, locator: str) -> bytes:
        """What the agent changed, as a patch that `git apply` takes. Empty if nothing was recorded."""
        with _client_errors():
            runner = self._connection.runner
            diff = runner.GetAttempt(runner_pb2.GetAttemptRequest(locator=locator)).evidence.diff
            if diff.unavailable:
                raise ClientError("diff-unavailable", diff.unavailable)
            request = runner_pb2.ReadBlobRequest(sha256=diff.patch_sha256)
            return b"".join(piece.data for piece in runner.ReadBlob(request)) if request.sha256 else b""

    def _listing(
        self, experiments: str | Iterable[str], evals: str | Iterable[str], run: str | None, history: bool
    ) -> Iterator[runner_pb2.ListAttemptsResponse]:
        selection = Selection(experiments=_several(experiments), evals=_several(evals))
        request = runner_pb2.ListAttemptsRequest(selection=selection)
        if run is not None:
            request.run = run
        elif history:
            request.history = True
        with _client_errors():
            yield from self._connection.runner.ListAttempts(request)

    @property
    def _connection(self) -> Connection:
        if self._open is None:
            raise RuntimeError("This Client is not open. Use it as in `with Client() as client:`.")
        return self._open


def _several(names: str | Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names


@contextlib.contextmanager
def _client_errors() -> Iterator[None]:
    try:
        yield
    except (Fault, grpc.RpcError) as failure:
        fault = failure if isinstance(failure, Fault) else Fault.from_rpc(failure, "runner")
        raise ClientError(fault.code, located(fault.error.message, fault.error.source)) from None
