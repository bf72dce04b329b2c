"""Stored results, as the runner serves them."""

from collections.abc import Iterator

from proveout._cli.output.invocation import Invocation
from proveout_protos import runner_pb2
from proveout_protos.model_pb2 import Attempt, ExperimentSummary
from proveout_protos.runner_pb2_grpc import RunnerStub
from proveout_protos.worker_pb2 import Selection

_RECENT_RUNS = 1000


class Results:
    def __init__(self, runner: RunnerStub, invocation: Invocation) -> None:
        self._runner = runner
        # How to type a command that works on these results.
        self.invocation = invocation
        # Filled in once `attempts` has been read to its end.
        self.summaries: list[ExperimentSummary] = []

    def attempts(self, selection: Selection, *, history: bool) -> Iterator[Attempt]:
        request = runner_pb2.ListAttemptsRequest(selection=selection)
        if history:
            request.history = True
        for response in self._runner.ListAttempts(request):
            self.summaries.extend(response.experiments)
            yield from response.attempts

    def has_any(self, selection: Selection) -> bool:
        call = self._runner.ListAttempts(runner_pb2.ListAttemptsRequest(selection=selection))
        try:
            return any(response.attempts for response in call)
        finally:
            call.cancel()

    def attempt(self, locator: str) -> runner_pb2.GetAttemptResponse:
        return self._runner.GetAttempt(runner_pb2.GetAttemptRequest(locator=locator))

    def runs(self) -> dict[str, runner_pb2.RunRecord]:
        """The recent ones, by id."""
        runs = self._runner.ListRuns(runner_pb2.ListRunsRequest(limit=_RECENT_RUNS)).runs
        return {run.id: run for run in runs}

    def blob(self, sha256: str) -> Iterator[bytes]:
        for response in self._runner.ReadBlob(runner_pb2.ReadBlobRequest(sha256=sha256)):
            yield response.data
