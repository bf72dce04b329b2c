"""The Viewer service. What renders pages is imported on first use, so that a run does not pay for it."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import grpc

from proveout_common.faults import Fault, sends_faults
from proveout_common.i18n import ENGLISH, LANGUAGES
from proveout_common.places import StorePlace
from proveout_protos import viewer_pb2 as rpc
from proveout_protos import viewer_pb2_grpc

_HIGHEST_PORT = 65535


class ViewerService(viewer_pb2_grpc.ViewerServicer):
    def __init__(self, results: StorePlace) -> None:
        self._results = results
        self._closing = asyncio.Event()

    def register(self, server: grpc.aio.Server) -> Sequence[str]:
        viewer_pb2_grpc.add_ViewerServicer_to_server(self, server)
        return ("proveout.v1.Viewer",)

    async def close(self) -> None:
        self._closing.set()

    @sends_faults
    async def ServePages(
        self, request: rpc.ServePagesRequest, context: object
    ) -> AsyncIterator[rpc.ServePagesResponse]:
        from proveout_runner.viewer.routes import Routes
        from proveout_runner.viewer.server import listening

        if request.port > _HIGHEST_PORT:
            raise _bad_option(f"port must be from 0 to {_HIGHEST_PORT}.")
        routes = Routes(self._results, request.title, _language(request.language))
        await routes.check_store()
        async with listening(request.port if request.HasField("port") else None, routes.answer) as url:
            yield rpc.ServePagesResponse(url=url)
            await self._closing.wait()

    @sends_faults
    async def WritePages(self, request: rpc.WritePagesRequest, context: object) -> rpc.WritePagesResponse:
        from proveout_runner.viewer.site import write_site

        folder = Path(os.fsdecode(request.folder))
        if not folder.is_absolute() or b"\0" in request.folder:
            raise _bad_option("folder must be an absolute path.")
        return await write_site(self._results, folder, request.title, _language(request.language))


def _language(name: str) -> str:
    if name and name not in LANGUAGES:
        raise _bad_option(f"language must be one of {', '.join(LANGUAGES)}.")
    return name or ENGLISH


def _bad_option(message: str) -> Fault:
    return Fault("bad-option", message, status=grpc.StatusCode.INVALID_ARGUMENT)
