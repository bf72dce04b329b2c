"""The judge's gRPC face. Whatever is slow to import is loaded by the first call."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import grpc

from proveout_common.model_apis.upstream import endpoint_digest
from proveout_common.rpc.faults import sends_faults
from proveout_protos import judge_pb2, judge_pb2_grpc

if TYPE_CHECKING:
    from proveout_common.serving.allowances import Allowances
    from proveout_judge.grading import Grader


class JudgeService(judge_pb2_grpc.JudgeServicer):
    """The judge behind gRPC. It reads keys from `environ`, and caches answers in `cache_dir`."""

    def __init__(
        self, environ: Mapping[str, str], cache_dir: Path | None, allowances: "Allowances | None" = None
    ) -> None:
        self._allowances = allowances
        self._environ = environ
        self._cache_dir = cache_dir
        self._grader: Grader | None = None

    def register(self, server: grpc.aio.Server) -> Sequence[str]:
        judge_pb2_grpc.add_JudgeServicer_to_server(self, server)
        return [judge_pb2.DESCRIPTOR.services_by_name["Judge"].full_name]

    async def close(self) -> None:
        if self._grader is not None:
            await self._grader.close()

    @sends_faults
    async def Precheck(self, request: judge_pb2.PrecheckRequest, context: Any) -> judge_pb2.PrecheckResponse:
        await self._started().precheck(request.settings)
        return judge_pb2.PrecheckResponse()

    @sends_faults
    async def Grade(self, request: judge_pb2.GradeRequest, context: Any) -> judge_pb2.GradeResponse:
        return judge_pb2.GradeResponse(judgement=await self._started().grade(request.settings, request.query))

    @sends_faults
    async def LocateJudge(
        self, request: judge_pb2.LocateJudgeRequest, context: Any
    ) -> judge_pb2.LocateJudgeResponse:
        return judge_pb2.LocateJudgeResponse(digest=endpoint_digest(request.upstream, self._environ))

    def _started(self) -> "Grader":
        if self._grader is None:
            from proveout_judge.grading import Grader

            self._grader = Grader(self._environ, self._cache_dir, self._allowances)
        return self._grader
