"""One way to post with each HTTP library. Tests copy this file into a project, whose agents use it.

Each function is an async generator of the status, and then of the body's pieces. All attempts share a client.
"""

import asyncio
import functools
import json
import os

import aiohttp
import httpx
import httpx2
import requests

# For aiohttp, this is the total.
TIMEOUT = 30


def in_threads(function):
    async def post(*arguments, **options):
        pieces = function(*arguments, **options)
        try:
            while (piece := await asyncio.to_thread(next, pieces, None)) is not None:
                yield piece
        finally:
            if not pieces.gi_running:
                pieces.close()

    return post


def with_client(client):
    @in_threads
    def post(url, body, headers, timeout=TIMEOUT):
        with client.stream("POST", url, json=body, headers=headers, timeout=timeout) as response:
            yield response.status_code
            yield from response.iter_bytes()

    return post


def with_async_client(client):
    async def post(url, body, headers, timeout=TIMEOUT):
        async with client.stream("POST", url, json=body, headers=headers, timeout=timeout) as response:
            yield response.status_code
            async for piece in response.aiter_bytes():
                yield piece

    return post


@functools.cache
def aiohttp_session():
    return aiohttp.ClientSession()


async def with_aiohttp(url, body, headers, timeout=TIMEOUT):
    total = aiohttp.ClientTimeout(total=timeout)
    async with aiohttp_session().post(url, json=body, headers=headers, timeout=total) as response:
        yield response.status
        async for line in response.content:
            yield line


session = requests.Session()


@in_threads
def with_requests(url, body, headers, timeout=TIMEOUT, **options):
    with session.post(url, json=body, headers=headers, timeout=timeout, stream=True, **options) as response:
        yield response.status_code
        yield from response.iter_content(512)


class OverAiohttp(httpx.AsyncBaseTransport):
    async def handle_async_request(self, request):
        response = await aiohttp_session().post(
            str(request.url),
            data=request.content,
            headers=dict(request.headers),
            auto_decompress=False,
            timeout=aiohttp.ClientTimeout(total=request.extensions["timeout"]["read"]),
        )

        class Stream(httpx.AsyncByteStream):
            async def __aiter__(self):
                async for piece in response.content.iter_any():
                    yield piece

            async def aclose(self):
                response.release()

        return httpx.Response(response.status, headers=list(response.headers.items()), stream=Stream())


class Wrapping(httpx.HTTPTransport):
    def handle_request(self, request):
        request.headers["x-wrapped"] = "yes"
        return super().handle_request(request)


CLIENTS = {
    "httpx": with_client(httpx.Client()),
    "httpx-async": with_async_client(httpx.AsyncClient()),
    "httpx2": with_client(httpx2.Client()),
    "httpx2-async": with_async_client(httpx2.AsyncClient()),
    "httpx-wrapping": with_client(httpx.Client(transport=Wrapping())),
    "httpx-over-aiohttp": with_async_client(httpx.AsyncClient(transport=OverAiohttp())),
    "aiohttp": with_aiohttp,
    "requests": with_requests,
    # The test's server is its own proxy.
    "httpx-proxy": with_client(httpx.Client(proxy=os.environ["ORIGIN"])),
    "requests-proxy": functools.partial(with_requests, proxies={"http": os.environ["ORIGIN"]}),
}


async def whole(pieces):
    status, *body = [piece async for piece in pieces]
    return json.dumps({"status": status, "body": b"".join(body).decode()})
