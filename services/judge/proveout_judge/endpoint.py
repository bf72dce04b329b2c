"""Gets a completion from one URL, through rate limits, passing faults and refused features."""

import asyncio
import json
import math
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import httpx

from proveout_common.model_apis.bodies import decode
from proveout_common.model_apis.rejections import Cause, Rejection, classify
from proveout_common.model_apis.transport import ACCEPTED, open_transport, unpacked
from proveout_common.rpc.faults import backoff
from proveout_common.text.i18n import N_
from proveout_judge.apis import Completion, Features, plainer
from proveout_judge.prompts import Prompt
from proveout_judge.target import Target

_TRIES = 5
_PROBE_TRIES = 3
# A request that timed out was slow and may have been paid for, so it counts as several tries.
_TIMEOUT_WEIGHT = 3
_CONNECT_TIMEOUT = 5.0
_PROBE_TIMEOUT = 30.0
_LONGEST_WAIT = 120.0
_LARGEST_RESPONSE = 8 * 1024 * 1024


class Limiter:
    """Admits requests in the order in which they came."""

    def __init__(self) -> None:
        self._queue = asyncio.Lock()
        self._freed = asyncio.Event()
        self._in_flight = 0
        self._last_start = -math.inf
        self._paused_until = -math.inf

    @asynccontextmanager
    async def slot(self, max_concurrency: int, requests_per_minute: float) -> AsyncIterator[None]:
        """Waits for a turn. The limits are the caller's, and count everybody's requests."""
        async with self._queue:
            while self._in_flight >= max_concurrency:
                self._freed.clear()
                await self._freed.wait()
            spaced = self._last_start + 60 / requests_per_minute
            while (wait := max(spaced, self._paused_until) - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            self._last_start = time.monotonic()
            self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1
            self._freed.set()

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)


@dataclass
class _Throttling:
    """Counts rounds of rate limiting. Requests that were in flight together make one round.

    A call gives up after some rounds in which nobody got through, however often it was refused itself.
    """

    rounds: int = 0
    rounds_at_success: int = 0
    latest: Rejection | None = None

    def fruitless(self, since: int) -> int:
        return self.rounds - max(since, self.rounds_at_success)


class Endpoint:
    """One model URL, with the connections and limits that all calls to it share."""

    def __init__(self, url: str, environ: Mapping[str, str]) -> None:
        self._url = url
        self._environ = environ
        self._client: httpx.AsyncClient | None = None
        self._limiter = Limiter()
        self._throttling = _Throttling()
        # By model: what its last successful request used.
        self._features: dict[str, Features] = {}

    async def close(self) -> None:
        if self._client is not None:
            await self._client.aclose()

    async def complete(self, target: Target, prompt: Prompt) -> Completion | Rejection:
        """Asks, with retries. Returns the last rejection when no further try is worth making."""
        features = self._features.get(target.model, Features())
        began, failures = self._throttling.rounds, 0
        while True:
            outcome = await self._send_in_turn(target, prompt, features, began)
            if isinstance(outcome, Completion) or outcome.cause is Cause.OUTPUT_LIMIT:
                self._features[target.model] = features
                self._throttling.rounds_at_success = self._throttling.rounds
                return outcome
            if (outcome.retry_after or 0) > _LONGEST_WAIT:
                return outcome
            if outcome.cause is Cause.REQUEST and (fewer := plainer(features, outcome)) != features:
                features = fewer
            elif outcome.cause in (Cause.TRANSIENT, Cause.TIMEOUT):
                failures += _TIMEOUT_WEIGHT if outcome.cause is Cause.TIMEOUT else 1
                if failures >= (_PROBE_TRIES if prompt.is_probe else _TRIES):
                    return outcome
                await asyncio.sleep(_wait(outcome, failures - 1))
            elif outcome.cause is not Cause.RATE_LIMIT or self._throttling.fruitless(began) >= _TRIES:
                return outcome

    async def _send_in_turn(
        self, target: Target, prompt: Prompt, features: Features, began: int
    ) -> Completion | Rejection:
        throttling = self._throttling
        async with self._limiter.slot(target.max_concurrency, target.requests_per_minute):
            if throttling.latest is not None and throttling.fruitless(began) >= _TRIES:
                return throttling.latest
            sent_in = throttling.rounds
            outcome = await self._send(target, prompt, features)
            if isinstance(outcome, Rejection) and outcome.cause is Cause.RATE_LIMIT:
                if (wait := _wait(outcome, throttling.fruitless(began))) <= _LONGEST_WAIT:
                    self._limiter.pause(wait)
                throttling.rounds = max(throttling.rounds, sent_in + 1)
                throttling.latest = outcome
            return outcome

    async def _send(self, target: Target, prompt: Prompt, features: Features) -> Completion | Rejection:
        timeout = min(target.timeout, _PROBE_TIMEOUT) if prompt.is_probe else target.timeout
        content = json.dumps(target.api.request(target.model, prompt, features)).encode()
        headers = target.api.vendor.headers(target.key) | {"content-type": "application/json"}
        body = bytearray()
        try:
            request = self._connected().stream("POST", self._url, content=content, headers=headers)
            async with asyncio.timeout(timeout), request as response:
                async for chunk in unpacked(response):
                    body += chunk
                    if len(body) > _LARGEST_RESPONSE:
                        return Rejection(Cause.FINAL, N_("The response was larger than 8 MiB."))
        except httpx.ConnectTimeout:
            message = N_("No connection was made within {seconds} s.")
            return Rejection(Cause.TIMEOUT, message.format(seconds=f"{_CONNECT_TIMEOUT:g}"))
        except TimeoutError:
            message = N_("No answer came within {seconds} s.")
            return Rejection(Cause.TIMEOUT, message.format(seconds=f"{timeout:g}"))
        except (httpx.HTTPError, OSError) as error:
            return Rejection(Cause.TRANSIENT, f"{type(error).__name__}: {error}")
        except (httpx.InvalidURL, ValueError) as error:
            detail = N_(
                "{address} cannot be used ({error}). Check the URL, the proxy variables and SSL_CERT_FILE."
            ).format(address=target.address, error=error)
            return Rejection(Cause.FINAL, detail)
        completion = target.api.completion(decode(bytes(body))) if response.is_success else None
        return completion or classify(response.status_code, response.headers, bytes(body))

    def _connected(self) -> httpx.AsyncClient:
        if self._client is None:
            self._client = httpx.AsyncClient(
                headers={"user-agent": "proveout", **ACCEPTED},
                timeout=httpx.Timeout(None, connect=_CONNECT_TIMEOUT),
                transport=open_transport(urlsplit(self._url), self._environ, most_idle=64),
            )
        return self._client


def _wait(rejection: Rejection, retry: int) -> float:
    if rejection.retry_after is not None:
        return rejection.retry_after
    return backoff(retry, first=0.5, longest=3.0)
