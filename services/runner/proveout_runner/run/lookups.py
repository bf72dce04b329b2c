"""Looks up what attempts depend on outside the project's code: model endpoints and prices."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import grpc

from proveout_common.model_apis.upstream import endpoint_digest
from proveout_common.results.reads import split_key
from proveout_common.rpc.faults import Fault
from proveout_protos.judge_pb2 import LocateJudgeRequest
from proveout_protos.model_pb2 import Upstream
from proveout_protos.sandbox_pb2 import LocateModelRequest
from proveout_protos.worker_pb2 import ExperimentSpec
from proveout_runner.agents.upstreams import upstream_of
from proveout_runner.broker.services import Broker
from proveout_runner.evidence.cost import PriceTable

if TYPE_CHECKING:
    from proveout_protos.judge_pb2_grpc import JudgeAsyncStub


class Lookups:
    """An endpoint is asked of the service that sends the requests, since each has its own environment."""

    def __init__(
        self, prices: PriceTable, broker: Broker, judge: "JudgeAsyncStub", environ: Mapping[str, str]
    ) -> None:
        self._prices = prices
        self._broker = broker
        self._judge = judge
        self._environ = environ

    async def model_endpoint(self, spec: ExperimentSpec, *, has_sandbox: bool) -> str:
        """Empty if the agent has none, or names it in its options."""
        upstream = upstream_of(spec)
        if upstream is None or upstream.base_url:
            return ""
        if spec.agent.kind == "chat":
            return endpoint_digest(upstream, self._environ)
        if not has_sandbox:
            return ""
        try:
            return (await self._broker.LocateModel(LocateModelRequest(upstream=upstream))).digest
        except grpc.RpcError as failure:
            raise Fault.from_rpc(failure, "sandbox") from None

    async def digest(self, key: str) -> str | None:
        """The present digest of one of an attempt's reads. None if it is the worker's to give."""
        kind, name, vendor = split_key(key)
        if kind == "price":
            return self._prices.digest(name)
        if (kind, name) != ("judge", "endpoint"):
            return None
        try:
            return (
                await self._judge.LocateJudge(LocateJudgeRequest(upstream=Upstream(vendor=vendor)))
            ).digest
        except grpc.RpcError as failure:
            raise Fault.from_rpc(failure, "judge") from None
