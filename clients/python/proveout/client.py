"""Starts, watches, cancels and reads runs from Python. Its data are the objects of `--json`, as dicts."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, Self

from proveout._connection import Connection
from proveout._json import RunLines, attempt_line, result_line
from proveout._project import load_project
from proveout_common.faults import Fault
from proveout_protos import runner_pb2
from proveout_protos.worker_pb2 import Selection

# isort: split
# The connection sets gRPC's variables, so it has to be imported first.
import grpc

__all__ = ["Client", "ClientError"]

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
            self._open = Connection(load_project(self._folder), self._results).__enter__()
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
        max_concurrency: int | None = None,
        timeout: float | None = None,
        budget: float | None = None,
        force: bool = False,
        dry_run: bool = False,
        strict: bool | None = None,
        early_exit: bool | None = None,
        keep_sandbox: Literal["failed", "all"] | None = None,
        min_pass_rate: float | None = None,
        allow_failures: bool = False,
    ) -> str:
        """Starts a run, and returns its id at once. The arguments are those of `proveout run`.

        Whatever goes wrong later, an eval file that does not load included, is in the run's result.
        """
        if keep_sandbox not in _KEEP_SANDBOX:
            raise ValueError(f'keep_sandbox must be "failed", "all" or None, not {keep_sandbox!r}.')
        options = runner_pb2.RunOptions(
            runs=runs,
            max_concurrency=max_concurrency,
            timeout=timeout,
            budget=budget,
            force=force,
            dry_run=dry_run,
            strict=strict,
            early_exit=early_exit,
            keep_sandbox=_KEEP_SANDBOX[keep_sandbox],
            min_pass_rate=min_pass_rate,
            allow_failures=allow_failures,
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

    def runs(self, limit: int = 100) -> list[dict[str, Any]]:
        """Stored runs, newest first. `result` is None while a run goes on, and if it was killed."""
        with _client_errors():
            records = self._connection.runner.ListRuns(runner_pb2.ListRunsRequest(limit=limit)).runs
        return [
            {
                "run": record.id,
                "started_at": record.started_at,
                "commit": record.commit or None,
                "dirty": record.dirty if record.commit else None,
                "version": record.version,
                "result": result_line(record.result) if record.HasField("result") else None,
            }
            for record in records[:limit]
        ]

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
        request = runner_pb2.ListAttemptsRequest(
            selection=Selection(experiments=_several(experiments), evals=_several(evals)),
        )
        if run is not None:
            request.run = run
        elif history:
            request.history = True
        with _client_errors():
            for response in self._connection.runner.ListAttempts(request):
                yield from map(attempt_line, response.attempts)

    def attempt(self, locator: str) -> dict[str, Any]:
        """One attempt with its evidence, as `proveout show @LOCATOR --json` writes it."""
        from proveout._json_detail import attempt_detail

        with _client_errors():
            found = self._connection.runner.GetAttempt(runner_pb2.GetAttemptRequest(locator=locator))
        return attempt_detail(found.attempt, found.evidence)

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
        from proveout._feedback.wording import located

        fault = failure if isinstance(failure, Fault) else Fault.from_rpc(failure, "runner")
        raise ClientError(fault.code, located(fault.error.message, fault.error.source)) from None
