"""The Viewer service. What renders pages is imported on first use, so that a run does not pay for it."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from proveout_common.rpc.faults import sends_faults
from proveout_common.rpc.peer import Peer
from proveout_common.rpc.places import StorePlace
from proveout_common.serving.allowances import not_allowed
from proveout_common.text.i18n import ENGLISH, LANGUAGES, N_
from proveout_protos import viewer_pb2 as rpc
from proveout_protos import viewer_pb2_grpc
from proveout_runner.model.faults import bad_option

if TYPE_CHECKING:
    from proveout_runner.viewer.routes import RemotePages, StorePages

_HIGHEST_PORT = 65535


class ViewerService(viewer_pb2_grpc.ViewerServicer):
    def __init__(self, results: StorePlace | Peer, *, for_other_hosts: bool = False) -> None:
        """`results` may be a remote runner. Other hosts get no port and no folder of this one."""
        self._for_other_hosts = for_other_hosts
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
        from proveout_runner.viewer.server import listening

        self._refuse_other_hosts()
        if request.port > _HIGHEST_PORT:
            raise bad_option(f"port must be from 0 to {_HIGHEST_PORT}.")
        async with self._pages(request.title, request.language) as pages:
            await pages.check_store()
            async with listening(request.port if request.HasField("port") else None, pages.answer) as url:
                yield rpc.ServePagesResponse(url=url)
                await self._closing.wait()

    @sends_faults
    async def WritePages(self, request: rpc.WritePagesRequest, context: object) -> rpc.WritePagesResponse:
        self._refuse_other_hosts()
        folder = Path(os.fsdecode(request.folder))
        if not folder.is_absolute() or b"\0" in request.folder:
            raise bad_option("folder must be an absolute path.")
        async with self._pages(request.title, request.language) as pages:
            return await pages.write(folder)

    @sends_faults
    async def GetPage(self, request: rpc.GetPageRequest, context: object) -> rpc.GetPageResponse:
        async with self._pages(request.title, request.language) as pages:
            page = await pages.answer(request.target, request.cookies)
        return rpc.GetPageResponse(status=page.status, content_type=page.content_type, content=page.body)

    @sends_faults
    async def ReadPages(
        self, request: rpc.ReadPagesRequest, context: object
    ) -> AsyncIterator[rpc.ReadPagesResponse]:
        with tempfile.TemporaryDirectory(prefix="proveout-pages-", ignore_cleanup_errors=True) as folder:
            async with self._pages(request.title, request.language) as pages:
                written = await pages.write(Path(folder))
            for path in filter(Path.is_file, Path(folder).rglob("*")):
                # The first line marks the file as ours, and whoever writes it adds that again.
                content = (await asyncio.to_thread(path.read_bytes)).partition(b"\n")[2]
                name = path.relative_to(folder).as_posix()
                yield rpc.ReadPagesResponse(name=name, content=content, attempts=written.attempts)

    @contextlib.asynccontextmanager
    async def _pages(self, title: str, language: str) -> "AsyncIterator[StorePages | RemotePages]":
        from proveout_runner.viewer.routes import RemotePages, StorePages

        if language and language not in LANGUAGES:
            raise bad_option(f"language must be one of {', '.join(LANGUAGES)}.")
        if isinstance(self._results, Peer):
            channel = self._results.aio_channel(self._results.addresses[0])
            try:
                yield RemotePages(viewer_pb2_grpc.ViewerStub(channel), title, language or ENGLISH)
            finally:
                await channel.close()
        else:
            yield StorePages(self._results, title, language or ENGLISH)

    def _refuse_other_hosts(self) -> None:
        if self._for_other_hosts:
            raise not_allowed(
                N_("A served runner opens no port and writes no folder. Use GetPage or ReadPages.")
            )
