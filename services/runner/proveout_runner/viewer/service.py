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
        async with self._routes(request.title, request.language) as routes:
            await routes.check_store()
            async with listening(request.port if request.HasField("port") else None, routes.answer) as url:
                yield rpc.ServePagesResponse(url=url)
                await self._closing.wait()

    @sends_faults
    async def WritePages(self, request: rpc.WritePagesRequest, context: object) -> rpc.WritePagesResponse:
        self._refuse_other_hosts()
        folder = Path(os.fsdecode(request.folder))
        if not folder.is_absolute() or b"\0" in request.folder:
            raise bad_option("folder must be an absolute path.")
        return await self._write(folder, request.title, _language(request.language))

    @sends_faults
    async def GetPage(self, request: rpc.GetPageRequest, context: object) -> rpc.GetPageResponse:
        async with self._routes(request.title, request.language) as routes:
            page = await routes.answer(request.target, request.cookies)
        return rpc.GetPageResponse(status=page.status, content_type=page.content_type, content=page.body)

    @sends_faults
    async def ReadPages(
        self, request: rpc.ReadPagesRequest, context: object
    ) -> AsyncIterator[rpc.ReadPagesResponse]:
        with tempfile.TemporaryDirectory(prefix="proveout-pages-", ignore_cleanup_errors=True) as folder:
            written = await self._write(Path(folder), request.title, _language(request.language))
            for path in filter(Path.is_file, Path(folder).rglob("*")):
                # The first line marks the file as ours, and whoever writes it adds that again.
                content = (await asyncio.to_thread(path.read_bytes)).partition(b"\n")[2]
                name = path.relative_to(folder).as_posix()
                yield rpc.ReadPagesResponse(name=name, content=content, attempts=written.attempts)

    def _routes(
        self, title: str, language: str
    ) -> "contextlib.AbstractAsyncContextManager[StorePages | RemotePages]":
        from proveout_runner.viewer.routes import RemotePages, StorePages

        if isinstance(self._results, Peer):
            return contextlib.aclosing(RemotePages(self._results, title, _language(language)))
        return contextlib.nullcontext(StorePages(self._results, title, _language(language)))

    async def _write(self, folder: Path, title: str, language: str) -> rpc.WritePagesResponse:
        from proveout_runner.viewer.routes import RemotePages
        from proveout_runner.viewer.site import write_site

        if not isinstance(self._results, Peer):
            return await write_site(self._results, folder, title, language)
        async with contextlib.aclosing(RemotePages(self._results, title, language)) as pages:
            return await pages.write(folder)

    def _refuse_other_hosts(self) -> None:
        if self._for_other_hosts:
            raise not_allowed(
                N_("A served runner opens no port and writes no folder. Use GetPage or ReadPages.")
            )


def _language(name: str) -> str:
    if name and name not in LANGUAGES:
        raise bad_option(f"language must be one of {', '.join(LANGUAGES)}.")
    return name or ENGLISH
