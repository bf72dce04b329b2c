"""Answers a browser's requests. Each reads the store afresh: there is no cache to go stale."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator
from http import HTTPStatus

import grpc

from proveout_common.rpc.faults import as_fault
from proveout_common.rpc.places import StorePlace
from proveout_common.text.i18n import speaking
from proveout_runner.store.store import Store
from proveout_runner.viewer.activity import read_pulse
from proveout_runner.viewer.addresses import Address
from proveout_runner.viewer.pages import Page, gather, read_patch
from proveout_runner.viewer.rendering import ASSETS, LANGUAGES, Frame, read_asset, render
from proveout_runner.viewer.server import Response

_CHOSEN_LANGUAGE = re.compile(rf"(?:^|; )proveout-language=({'|'.join(LANGUAGES)})(?:;|$)")
_STATUSES = {
    grpc.StatusCode.NOT_FOUND: HTTPStatus.NOT_FOUND,
    grpc.StatusCode.INVALID_ARGUMENT: HTTPStatus.BAD_REQUEST,
}


class Routes:
    def __init__(self, results: StorePlace, title: str, language: str) -> None:
        self._results = results
        self._title = title
        self._language = language

    async def check_store(self) -> None:
        async with self._store() as store:
            await store.query(read_pulse)

    async def answer(self, target: str, cookies: str) -> Response:
        address = Address.from_url(target)
        if address.kind in ASSETS:
            return Response(read_asset(address.kind), ASSETS[address.kind])
        chosen = _CHOSEN_LANGUAGE.search(cookies)
        language = chosen[1] if chosen else self._language
        # Links are relative, so that they keep the folder that the pages are served under.
        root = "../" * address.kind.count("/") or "./"
        frame = Frame(address, self._title, language, lambda to: root + to.url.removeprefix("/"), root)
        try:
            with speaking(frame.language):
                return await self._from_store(frame)
        except Exception as failure:
            fault = as_fault(failure)
            status = _STATUSES.get(fault.status, HTTPStatus.INTERNAL_SERVER_ERROR)
            return await _html(Page("fault", {"error": fault.error}), frame, status)

    async def _from_store(self, frame: Frame) -> Response:
        async with self._store() as store:
            if frame.address.kind == "patch":
                return Response(await read_patch(store, frame.address))
            # Before the page's own reads, so that what changes between them is fetched again.
            pulse = await store.query(read_pulse)
            if frame.address.kind == "pulse":
                return Response(pulse.encode())
            page = await gather(store, frame.address, served=True)
        return await _html(page, frame._replace(pulse=pulse), HTTPStatus.OK)

    @contextlib.asynccontextmanager
    async def _store(self) -> AsyncIterator[Store]:
        """One for each request: a slow page holds up no other, and the store may be deleted and made anew."""
        async with contextlib.AsyncExitStack() as exits:
            store = Store(self._results)
            exits.push_async_callback(store.close)
            yield store


async def _html(page: Page, frame: Frame, status: HTTPStatus) -> Response:
    body = await asyncio.to_thread(render, page.template, page.values, frame)
    return Response(body, "text/html; charset=utf-8", status)
