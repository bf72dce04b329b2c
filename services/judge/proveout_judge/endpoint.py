"""Gets a completion from one URL, through rate limits, passing faults and refused features."""

import asyncio
import contextlib
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from urllib.parse import urlsplit

import httpx

from proveout_common.model_apis.bodies import decode
from proveout_common.model_apis.client import Client, Completion, read_completion
from proveout_common.model_apis.limiter import Hopeless
from proveout_common.model_apis.pace import Caller, GaveUp, Permit, pace_of
from proveout_common.model_apis.rejections import Cause, Rejection, classify
from proveout_common.model_apis.responses import INTERRUPTED
from proveout_common.model_apis.sending import describe_request
from proveout_common.model_apis.transport import open_transport, unpacked
from proveout_common.rpc.faults import backoff
from proveout_common.text.i18n import N_
from proveout_judge.apis import Features, plainer, request_body
from proveout_judge.prompts import Prompt
from proveout_judge.target import Limits, Target

_TRIES = 5
_PROBE_TRIES = 3
# A request that timed out was slow and may have been paid for, so it counts as several tries.
_TIMEOUT_WEIGHT = 3
_CONNECT_TIMEOUT = 5.0
_TIMEOUTS = httpx.Timeout(None, connect=_CONNECT_TIMEOUT).as_dict()
_PROBE_TIMEOUT = 30.0
_LONGEST_WAIT = 120.0
_LARGEST_RESPONSE = 8 * 1024 * 1024
# With no max_concurrency.
_FEWEST_AT_ONCE, _MOST_AT_ONCE = 16, 512


class Width:
    """How many requests the judge has at one endpoint at once, and how often.

    The strictest limits of the calls under way hold for all. With no `max_concurrency`, it is as many as the
    server has lately shown that it answers well within the timeout, which a server that queues would break.
    """

    def __init__(self) -> None:
        self.caller = Caller()
        self._calls: Counter[Limits] = Counter()
        self._answered_at: deque[float] = deque(maxlen=_MOST_AT_ONCE)

    @contextlib.contextmanager
    def holding_to(self, limits: Limits) -> Iterator[None]:
        self._calls[limits] += 1
        self._update()
        try:
            yield
        finally:
            self._calls -= Counter([limits])
            self._update()

    def note_answer(self) -> None:
        self._answered_at.append(time.monotonic())

    def _update(self) -> None:
        if not self._calls:
            return
        since = time.monotonic() - min(one.timeout for one in self._calls) / 4
        while self._answered_at and self._answered_at[0] < since:
            self._answered_at.popleft()
        shown = min(max(_FEWEST_AT_ONCE, 3 * len(self._answered_at)), _MOST_AT_ONCE)
        self.caller.max_concurrency = min(one.max_concurrency or shown for one in self._calls)
        rates = [one.requests_per_minute for one in self._calls if one.requests_per_minute]
        self.caller.requests_per_minute = min(rates, default=None)
        self.caller.wake()


class Endpoint:
    """One model URL, with the connections and limits that all calls to it share."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._width = Width()
        # Each has one connection, since httpx searches the whole of a pool for every request.
        self._idle: list[httpx.AsyncHTTPTransport] = []
        # By model: what its last successful request used.
        self._features: dict[str, Features] = {}

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()

    async def complete(self, target: Target, prompt: Prompt) -> Completion | Rejection:
        """Asks, with retries. Returns the last rejection when no further try is worth making."""
        client, features, failures = target.client, self._features.get(target.model, Features()), 0
        timeout = min(target.limits.timeout, _PROBE_TIMEOUT) if prompt.is_probe else target.limits.timeout
        while True:
            with self._width.holding_to(target.limits):
                outcome = await self._send_at_pace(client, request_body(client, prompt, features), timeout)
            if isinstance(outcome, Completion) or outcome.cause is Cause.OUTPUT_LIMIT:
                self._features[target.model] = features
                return outcome
            if (outcome.retry_after or 0) > _LONGEST_WAIT:
                return outcome
            if elsewhere := client.redirected_by(outcome):
                client = elsewhere
            elif outcome.cause is Cause.REQUEST and (fewer := plainer(features, outcome)) != features:
                features = fewer
            elif outcome.cause in (Cause.TRANSIENT, Cause.TIMEOUT):
                failures += _TIMEOUT_WEIGHT if outcome.cause is Cause.TIMEOUT else 1
                if failures >= (_PROBE_TRIES if prompt.is_probe else _TRIES):
                    return outcome
                await asyncio.sleep(_wait(outcome, failures - 1))
            else:
                return outcome

    async def _send_at_pace(self, client: Client, body: bytes, timeout: float) -> Completion | Rejection:
        """Sends a request for as long as a rate limit is worth waiting out."""
        request = describe_request(client.api, client.url, await client.headers(body), b"")
        pace = pace_of(request.url, request.key_digest)
        permit: Permit | None = None
        while True:
            try:
                permit = await pace.admit(client.model, len(body), caller=self._width.caller, earlier=permit)
            except GaveUp as gave_up:
                is_too_large = gave_up.why is Hopeless.TOO_LARGE
                # That is this text's trouble, and no outage.
                return (
                    replace(gave_up.rejection, cause=Cause.OVER_LIMIT) if is_too_large else gave_up.rejection
                )
            try:
                response, outcome = await self._send(client, body, timeout)
                status, headers = (response.status_code, response.headers) if response else (0, None)
                if isinstance(outcome, Completion):
                    self._width.note_answer()
                    permit.end(status, headers, usage=outcome.answer.usage)
                    return outcome
                if not permit.end(status, headers, outcome):
                    return outcome
            finally:
                permit.end()

    async def _send(
        self, client: Client, content: bytes, timeout: float
    ) -> tuple[httpx.Response | None, Completion | Rejection]:
        headers = await client.headers(content)
        try:
            async with asyncio.timeout(timeout):
                response, body = await self._post(client.url, headers, content)
        except httpx.ConnectTimeout:
            message = N_("No connection was made within {seconds} s.")
            return None, Rejection(Cause.TIMEOUT, message.format(seconds=f"{_CONNECT_TIMEOUT:g}"))
        except TimeoutError:
            message = N_("No answer came within {seconds} s.")
            return None, Rejection(Cause.TIMEOUT, message.format(seconds=f"{timeout:g}"))
        except (httpx.HTTPError, OSError) as error:
            return None, Rejection(Cause.TRANSIENT, f"{type(error).__name__}: {error}")
        except (httpx.InvalidURL, ValueError) as error:
            detail = N_(
                "{address} cannot be used ({error}). Check the URL, the proxy variables and SSL_CERT_FILE."
            ).format(address=client.address, error=error)
            return None, Rejection(Cause.FINAL, detail)
        if len(body) > _LARGEST_RESPONSE:
            return response, Rejection(Cause.FINAL, N_("The response was larger than 8 MiB."))
        completion = read_completion(client.api, decode(body)) if response.is_success else None
        if completion and completion.answer.ending not in INTERRUPTED:
            return response, completion
        return response, classify(response.status_code, response.headers, body)

    async def _post(self, url: str, headers: httpx.Headers, content: bytes) -> tuple[httpx.Response, bytes]:
        """The response, and its body up to just beyond the largest."""
        request = httpx.Request(
            "POST", url, headers=headers, content=content, extensions={"timeout": _TIMEOUTS}
        )
        transport = self._idle.pop() if self._idle else open_transport(urlsplit(url), self._environ)
        body = bytearray()
        try:
            async with contextlib.aclosing(await transport.handle_async_request(request)) as response:
                async for chunk in unpacked(response):
                    body += chunk
                    if len(body) > _LARGEST_RESPONSE:
                        break
        finally:
            self._idle.append(transport)
        return response, bytes(body)


def _wait(rejection: Rejection, retry: int) -> float:
    if rejection.retry_after is not None:
        return rejection.retry_after
    return backoff(retry, first=0.5, longest=3.0)
