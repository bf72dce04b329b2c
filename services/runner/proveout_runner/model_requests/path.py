"""Makes every decision on an attempt's model requests. Whoever holds the connection only sends:

while True:
    admission = await requests.begin(request)
    if admission is recalled or refused: answer with that
    response = send it
    if not requests.end(response): break
"""

import asyncio
from dataclasses import dataclass
from typing import Protocol

from proveout_common.rpc.faults import as_fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_error
from proveout_protos.model_pb2 import RecordedRequest, Usage
from proveout_protos.requests_pb2 import ENDING_ABANDONED, Admission, ModelRequest, ModelResponse


class Permit(Protocol):
    """The pace's leave to send one request once."""

    def end(self, response: ModelResponse, usage: Usage | None) -> bool:
        """Tells the pace what came of it. Returns whether that was a rate limit which is to be waited out."""


class Pacing(Protocol):
    """Holds requests to the pace of their endpoints and keys."""

    async def admit(self, request: ModelRequest, earlier: Permit | None) -> Permit:
        """Waits until the request may be sent. `earlier` is its last permit, if that met a rate limit.
        A Fault refuses the request."""


class Recalling(Protocol):
    """The answers that earlier tries of one attempt got."""

    async def look_up(self, request: ModelRequest) -> ModelResponse | None:
        """The answer to the same request, if there is one. It is asked once for each request, in order."""

    def keep(self, request: ModelRequest, response: ModelResponse, recorded: RecordedRequest) -> None:
        """Hears of each request of the agent's that has ended: a failed or a recalled one too."""


@dataclass(eq=False, slots=True)
class _Open:
    """A request that has begun and not ended."""

    request: ModelRequest
    by_agent: bool
    admission: asyncio.Future[Admission]
    deciding: asyncio.Task[None] | None = None
    permit: Permit | None = None
    is_sent: bool = False


class Requests:
    """One attempt's model requests."""

    def __init__(self, pacing: Pacing | None = None, recall: Recalling | None = None) -> None:
        self._pacing = pacing
        self._recall = recall
        self._open: dict[str, _Open] = {}

    def begin(self, request: ModelRequest, *, by_agent: bool = True) -> asyncio.Future[Admission]:
        """Decides on a request, which may take a wait. One that is to be sent must be ended, and so must one
        whose caller stops waiting. A request that is not the agent's is only paced."""
        admission = asyncio.get_running_loop().create_future()
        one = self._open.setdefault(request.id, _Open(request, by_agent, admission))
        one.admission = admission
        one.deciding = asyncio.create_task(self._decide(one))
        return admission

    def end(self, response: ModelResponse) -> bool:
        """Takes what came of a request. Returns whether to begin it again, since it met a rate limit."""
        if (one := self._open.get(response.id)) is None:
            return False
        if one.is_sent:
            one.is_sent = False
            if one.permit and one.permit.end(response, None):
                return True
            self._keep(one, response, recalled=False)
        elif one.deciding:
            one.deciding.cancel()
            error = new_error("model-request-abandoned", N_("The request was given up before it was sent."))
            self._answer(one, Admission(refused=error))
        del self._open[response.id]
        return False

    def close(self) -> None:
        """Abandons the requests that have not ended."""
        for name in list(self._open):
            self.end(ModelResponse(id=name, ending=ENDING_ABANDONED))

    async def _decide(self, one: _Open) -> None:
        admission = Admission()
        try:
            recall = self._recall if one.by_agent and one.permit is None else None
            if recall and (recalled := await recall.look_up(one.request)):
                self._keep(one, recalled, recalled=True)
                admission.recalled.CopyFrom(recalled)
            elif self._pacing:
                one.permit = await self._pacing.admit(one.request, one.permit)
        except Exception as error:
            admission.refused.CopyFrom(as_fault(error).error)
        if admission.WhichOneof("decision"):
            del self._open[one.request.id]
        else:
            one.is_sent = True
        self._answer(one, admission)

    def _answer(self, one: _Open, admission: Admission) -> None:
        admission.id = one.request.id
        if not one.admission.done():
            one.admission.set_result(admission)

    def _keep(self, one: _Open, response: ModelResponse, *, recalled: bool) -> None:
        if self._recall and one.by_agent:
            recorded = RecordedRequest(api=one.request.api, status=response.status, recalled=recalled)
            self._recall.keep(one.request, response, recorded)
