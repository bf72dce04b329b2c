"""Stored results, as the runner serves them."""

from collections.abc import Iterator

from proveout_protos import runner_pb2
from proveout_protos.model_pb2 import Attempt, ExperimentSummary
from proveout_protos.runner_pb2_grpc import RunnerStub
from proveout_protos.worker_pb2 import Selection


class Results:
    def __init__(self, runner: RunnerStub) -> None:
        self._runner = runner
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

    def blob(self, sha256: str) -> Iterator[bytes]:
        for response in self._runner.ReadBlob(runner_pb2.ReadBlobRequest(sha256=sha256)):
            yield response.data
