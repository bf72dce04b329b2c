from contextlib import AsyncExitStack

import grpc
import pytest

from proveout_common.rpc.faults import Fault
from proveout_common.rpc.transport import GRPC_OPTIONS
from proveout_common.serving.server import serving
from proveout_judge.service import JudgeService
from proveout_protos import judge_pb2, judge_pb2_grpc
from proveout_protos.model_pb2 import JudgeQuery, JudgeSettings
from tests.support.judge_server import JudgeServer


class Judge:
    """A client of the judge service. Keywords that are not the query's are settings."""

    def __init__(self, channel, settings):
        self._stub = judge_pb2_grpc.JudgeStub(channel)
        self._settings = settings

    async def grade(
        self, text="It is 20 degrees.", kind="closed_qa", criteria=("Is it warm?",), task="", **more
    ):
        query = JudgeQuery(kind=kind, criteria=criteria, text=text, task=task)
        request = judge_pb2.GradeRequest(settings=JudgeSettings(**self._settings | more), query=query)
        return (await self._call(self._stub.Grade, request)).judgement

    async def precheck(self, **more):
        request = judge_pb2.PrecheckRequest(settings=JudgeSettings(**self._settings | more))
        await self._call(self._stub.Precheck, request)

    async def _call(self, method, request):
        try:
            return await method(request)
        except grpc.RpcError as failure:
            raise Fault.from_rpc(failure, "judge") from None


@pytest.fixture
def server():
    with JudgeServer() as server:
        yield server


@pytest.fixture
async def start_judge(server):
    async with AsyncExitStack() as stack:

        async def start(environ=None, cache_dir=None, **settings):
            port = await stack.enter_async_context(
                serving("127.0.0.1:0", JudgeService(environ or {}, cache_dir))
            )
            channel = await stack.enter_async_context(
                grpc.aio.insecure_channel(f"127.0.0.1:{port}", GRPC_OPTIONS)
            )
            return Judge(channel, {"model": "judge-model", "base_url": server.url} | settings)

        yield start


@pytest.fixture
async def judge(start_judge):
    return await start_judge()
